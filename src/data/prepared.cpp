#include "data/prepared.h"

#include <algorithm>

#include "base/checksum.h"
#include "base/error.h"
#include "base/file_checksum.h"
#include "base/json_text.h"
#include "data/rows.h"

namespace lockstep::data {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(SeenId, id, file, line)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Manifest, inputs, documents, tokens, unlabelled_tokens,
                                   tokenizer, tokenizer_fingerprint, loss_on, mapped_columns,
                                   largest_id)

namespace {

constexpr std::string_view kFormat = "lockstep-prepared-text";

// The entries of the mask. Any other is one more than a label that differs from its token.
constexpr int32_t kOwnLabel = 0;
constexpr int32_t kNoLabel = -1;

Path manifest_file(const Path& folder) { return folder / "manifest.json"; }
Path kinds_file(const Path& folder) { return folder / "tokens.kinds"; }

Manifest read_manifest(const Path& folder) {
  const Path path = manifest_file(folder);
  try {
    const Json stored = Json::parse(read_json_text(path));
    if (stored.at("format") != kFormat || stored.at("version") != kPreparedVersion) {
      throw InputError("{} has version {} of {}, and this is version {} of {}; prepare it again",
                       path.string(), stored["version"].dump(), stored["format"].dump(),
                       kPreparedVersion, kFormat);
    }
    auto manifest = stored.get<Manifest>();
    manifest.checksum = stored.value("checksum", "");
    return manifest;
  } catch (const Json::exception& error) {
    throw InputError("{} is damaged ({}); prepare it again", path.string(), error.what());
  }
}

}  // namespace

Json to_json(const Manifest& manifest) {
  Json stored = {{"format", kFormat}, {"version", kPreparedVersion}};
  stored.update(Json(manifest));
  stored["checksum"] = manifest.checksum;
  return stored;
}

bool is_prepared_folder(const Path& folder) {
  return std::filesystem::exists(manifest_file(folder)) &&
         std::filesystem::exists(kinds_file(folder));
}

Path tokens_prefix(const Path& folder) { return folder / "tokens"; }

Path mask_file(const Path& prefix) { return prefix.string() + ".mask"; }

PreparedData::PreparedData(const Path& folder)
    : manifest_(read_manifest(folder)), tokens_(tokens_prefix(folder)), kinds_(kinds_file(folder)) {
  const Path mask = mask_file(tokens_.prefix());
  if (manifest_.unlabelled_tokens > 0 || std::filesystem::exists(mask)) mask_.emplace(mask);
  if (tokens_.documents() != manifest_.documents || tokens_.tokens() != manifest_.tokens ||
      std::ssize(kinds_.bytes()) != manifest_.documents ||
      (mask_ && mask_->bytes().size() != manifest_.tokens * sizeof(int32_t))) {
    fail_as_damaged();
  }
}

Document PreparedData::document(int64_t index) const {
  const int64_t first = tokens_.first_sequence(index);
  const int64_t end = tokens_.first_sequence(index + 1);
  if (first < 0 || first >= end || end > tokens_.sequences()) fail_as_damaged();
  const int64_t position = tokens_.position(first);
  const int64_t limit = tokens_.position(end - 1) + tokens_.length(end - 1);
  if (limit < position || limit > manifest_.tokens) fail_as_damaged();
  return {position, limit - position, number_at<DocumentKind>(kinds_.bytes(), index)};
}

void PreparedData::read_labels(int64_t position, std::span<int64_t> labels) const {
  tokens_.read(position, labels);
  if (!mask_) return;
  for (int64_t& label : labels) {
    const auto entry = number_at<int32_t>(mask_->bytes(), position++);
    if (entry != kOwnLabel) label = entry == kNoLabel ? kNoTarget : entry - 1;
  }
}

int64_t PreparedData::count_labels(int64_t position, int64_t count) const {
  if (!mask_) return count;
  int64_t labels = 0;
  for (int64_t index = position; index < position + count; ++index) {
    if (number_at<int32_t>(mask_->bytes(), index) != kNoLabel) ++labels;
  }
  // Every sample is counted at the start, which would leave the whole mask resident.
  constexpr int64_t kResidentLabels = int64_t{1} << 20;
  if (position % kResidentLabels + count >= kResidentLabels) mask_->release_pages();
  return labels;
}

void PreparedData::fail_as_damaged() const {
  throw InputError(
      "the files in {} disagree with their manifest; delete the folder and prepare "
      "the data again",
      tokens_.prefix().parent_path().string());
}

PreparedWriter::PreparedWriter(Path folder)
    : folder_(std::move(folder)), tokens_(tokens_prefix(folder_)), kinds_(kinds_file(folder_)) {}

void PreparedWriter::append(const Tokens& tokens, const Path& file, int64_t line) {
  int32_t largest = -1;
  for (const int32_t id : tokens.ids) largest = std::max(largest, id);
  for (const int32_t label : tokens.labels) largest = std::max(largest, label);
  if (largest > manifest_.largest_id.id) manifest_.largest_id = {largest, file, line};
  append_mask(tokens);
  tokens_.append(tokens.ids);
  manifest_.tokens += std::ssize(tokens.ids);
}

void PreparedWriter::append_mask(const Tokens& tokens) {
  const bool has_labels = !tokens.labels.empty() && tokens.labels != tokens.ids;
  if (has_labels && !mask_) {
    mask_.emplace(mask_file(tokens_prefix(folder_)));
    for (int64_t earlier = 0; earlier < manifest_.tokens; ++earlier) mask_->put(kOwnLabel);
  }
  if (!mask_) return;
  for (size_t index = 0; index < tokens.ids.size(); ++index) {
    const int32_t label = has_labels ? tokens.labels[index] : tokens.ids[index];
    if (label == kNoTarget) {
      mask_->put(kNoLabel);
      ++manifest_.unlabelled_tokens;
    } else {
      mask_->put(label == tokens.ids[index] ? kOwnLabel : label + 1);
    }
  }
}

void PreparedWriter::end_document(DocumentKind kind) {
  tokens_.end_document();
  kinds_.put(kind);
  ++manifest_.documents;
}

void PreparedWriter::finish() {
  tokens_.finish();
  kinds_.finish();
  if (mask_) mask_->finish();
  const Path prefix = tokens_prefix(folder_);
  const uint64_t of_labels = mask_ ? file_checksum(mask_file(prefix)) : 0;
  manifest_.checksum = as_hex(file_checksum(bin_file(prefix)) ^ of_labels);
  const std::string text = json_text(to_json(manifest_), 2);
  write_atomically(manifest_file(folder_), text + '\n');
}

}  // namespace lockstep::data
