#include "data/merge.h"

#include <algorithm>
#include <utility>

#include "base/error.h"

namespace lockstep::data {
namespace {

constexpr size_t kBatchBytes = size_t{1} << 20;
constexpr size_t kBatchRecords = 1024;
constexpr int64_t kCopyTokens = int64_t{1} << 16;
constexpr int64_t kResidentTokens = int64_t{8} << 20;

size_t approximate_bytes(const Content& content) {
  if (const auto* part = std::get_if<TextPart>(&content)) return part->text.size();
  if (const auto* tokens = std::get_if<Tokens>(&content)) return tokens->ids.size();
  size_t bytes = 0;
  for (const Json& message : std::get<Conversation>(content).messages) {
    bytes += message["content"].get_ref<const std::string&>().size();
  }
  return bytes;
}

/// Appends inputs of any kind to one prepared folder.
class Merger {
 public:
  Merger(const Path& folder, const PrepareSettings& settings, Tokenizer& tokenizer)
      : writer_(folder),
        parser_(settings.columns),
        loss_on_(settings.loss_on),
        tokenizer_(tokenizer) {}

  void add(const Input& input) {
    file_ = input.path;
    const int64_t before = writer_.manifest().tokens;
    if (input.kind == InputKind::corpus) add_corpus(IndexedTokens(file_));
    if (input.kind == InputKind::prepared) add_prepared(PreparedData(file_));
    if (input.kind != InputKind::files) writer_.manifest().inputs.push_back(file_);
    for (const InputFile& file : input.files) add_file(file);
    if (writer_.manifest().tokens == before) {
      throw InputError("{} holds no data", input.path.string());
    }
  }

  Manifest finish() {
    writer_.manifest().mapped_columns = parser_.mapped_columns_read();
    writer_.finish();
    return writer_.manifest();
  }

 private:
  void add_file(const InputFile& file) {
    file_ = file.path;
    writer_.manifest().inputs.push_back(file_);
    read_records(file, parser_, [&](Record record) { queue(std::move(record)); });
    encode_batch();
  }

  void queue(Record record) {
    batch_bytes_ += approximate_bytes(record.content);
    batch_.push_back(std::move(record));
    if (batch_bytes_ >= kBatchBytes || batch_.size() >= kBatchRecords) encode_batch();
  }

  void encode_batch() {
    const std::vector<Tokens> encoded = tokenizer_.encode(file_, batch_, loss_on_);
    for (size_t index = 0; index < batch_.size(); ++index) {
      const Content& content = batch_[index].content;
      writer_.append(encoded[index], file_, batch_[index].line);
      if (const auto* part = std::get_if<TextPart>(&content)) {
        if (part->is_last) writer_.end_document(DocumentKind::text);
      } else {
        writer_.end_document(DocumentKind::example);
      }
      if (!std::holds_alternative<Tokens>(content)) {
        agree_on_tokenizer(tokenizer_.name(), tokenizer_.fingerprint());
      }
      if (std::holds_alternative<Conversation>(content)) agree_on_loss(name_of(loss_on_));
    }
    batch_.clear();
    batch_bytes_ = 0;
  }

  void add_corpus(const IndexedTokens& corpus) {
    for (int64_t sequence = 0; sequence < corpus.sequences(); ++sequence) {
      copy(corpus, nullptr, {corpus.position(sequence), corpus.length(sequence)}, sequence + 1);
    }
  }

  void add_prepared(const PreparedData& data) {
    const Manifest& theirs = data.manifest();
    if (!theirs.tokenizer.empty())
      agree_on_tokenizer(theirs.tokenizer, theirs.tokenizer_fingerprint);
    if (!theirs.loss_on.empty()) agree_on_loss(theirs.loss_on);
    for (int64_t index = 0; index < theirs.documents; ++index) {
      copy(data.tokens(), &data, data.document(index), index + 1);
    }
  }

  /// `labelled` is null for a corpus, which has no labels.
  void copy(const IndexedTokens& source, const PreparedData* labelled, const Document& document,
            int64_t number) {
    for (int64_t done = 0; done < document.length; done += kCopyTokens) {
      std::vector<int64_t> wide(std::min(kCopyTokens, document.length - done));
      source.read(document.position + done, wide);
      const auto [least, most] = std::ranges::minmax(wide);
      if (least < 0 || !std::in_range<int32_t>(most)) {
        throw InputError("{}: no vocabulary has the id {}", place_of(file_, number),
                         least < 0 ? least : most);
      }
      Tokens tokens{.ids = {wide.begin(), wide.end()}};
      if (labelled != nullptr) {
        labelled->read_labels(document.position + done, wide);
        tokens.labels.assign(wide.begin(), wide.end());
      }
      writer_.append(tokens, file_, number);
      if (writer_.manifest().tokens % kResidentTokens < std::ssize(wide)) source.release_pages();
    }
    writer_.end_document(document.kind);
  }

  void agree_on_tokenizer(const std::string& name, const std::string& fingerprint) {
    Manifest& ours = writer_.manifest();
    if (!ours.tokenizer.empty() && ours.tokenizer_fingerprint != fingerprint) {
      throw InputError(
          "cannot merge {}, tokenised by {}, with data tokenised by {}; prepare all "
          "with one tokenizer",
          file_.string(), name, ours.tokenizer);
    }
    ours.tokenizer = name;
    ours.tokenizer_fingerprint = fingerprint;
  }

  void agree_on_loss(std::string_view loss_on) {
    std::string& ours = writer_.manifest().loss_on;
    if (!ours.empty() && ours != loss_on) {
      throw InputError(
          "cannot merge {}, with the loss on {}, with data that has it on {}; prepare "
          "all with one --loss-on",
          file_.string(), loss_on, ours);
    }
    ours = loss_on;
  }

  PreparedWriter writer_;
  RowParser parser_;
  LossOn loss_on_;
  Tokenizer& tokenizer_;
  Path file_;
  std::vector<Record> batch_;
  size_t batch_bytes_ = 0;
};

}  // namespace

Manifest merge_inputs(std::span<const Input> inputs, const PrepareSettings& settings,
                      Tokenizer& tokenizer, const Path& folder) {
  Merger merger(folder, settings, tokenizer);
  for (const Input& input : inputs) merger.add(input);
  return merger.finish();
}

}  // namespace lockstep::data
