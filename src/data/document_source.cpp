#include <algorithm>

#include "base/checksum.h"
#include "base/error.h"
#include "base/file_checksum.h"
#include "base/text.h"
#include "data/preparation.h"
#include "data/samples.h"
#include "data/source.h"

namespace lockstep::data {
namespace {

void check_vocabulary(const Input& input, const Manifest& manifest, int64_t vocabulary) {
  const SeenId& largest = manifest.largest_id;
  if (largest.id < vocabulary) return;
  // The cache may have met the same content under another name.
  const std::string place =
      input.files.size() == 1
          ? place_of(input.files.front().path, largest.line)
          : fmt::format("{}, from {}", input.path.string(), place_of(largest.file, largest.line));
  throw InputError(
      "{}: the id {} is outside the model's vocabulary of {}; use the model's tokenizer, or raise "
      "model.config.vocab_size to {} or more",
      place, largest.id, vocabulary, largest.id + 1);
}

/// A prepared folder has settled some things that the recipe also says.
void check_settled(const SourceRequest& request, const Manifest& manifest, SourceContext& context) {
  const std::string path = request.input.path;
  const std::string_view wanted = name_of(context.recipe.data.loss_on);
  if (!manifest.loss_on.empty() && manifest.loss_on != wanted) {
    throw InputError(
        "{} was prepared with the loss on {}, but data.loss_on is {}; set data.loss_on={}, or "
        "prepare it again with --loss-on {}",
        path, manifest.loss_on, wanted, manifest.loss_on, wanted);
  }
  const Tokenizer& tokenizer = context.tokenizer;
  if (!manifest.tokenizer.empty() && !tokenizer.name().empty() &&
      manifest.tokenizer_fingerprint != tokenizer.fingerprint()) {
    context.findings.warning(
        "other-tokenizer", context.recipe.origin(request.key()),
        fmt::format(
            "{} was tokenised by {}, whose files differ from those of this run's tokenizer, "
            "{}; unless both give the same ids, prepare it again",
            path, manifest.tokenizer, tokenizer.name()));
  }
}

void report_losses(const SourceRequest& request, const Samples& samples, int64_t documents,
                   SourceContext& context) {
  const auto describe = [&](const Tally& tally) {
    return fmt::format("{} of the {} rows of {} (the first is row {})", with_commas(tally.count),
                       with_commas(documents), request.input.path.string(), tally.first);
  };
  const int64_t seq_length = context.recipe.data.seq_length;
  const std::string way_out =
      samples.longest_example > seq_length
          ? fmt::format("; data.seq_length={} would hold the longest", samples.longest_example)
          : "";
  if (samples.all.empty()) {
    throw InputError(
        "no row of {} has a target within its first {} tokens; a row needs two tokens or more, and "
        "a reply or a label{}",
        request.input.path.string(), seq_length, way_out);
  }
  const Origin origin = context.recipe.origin(request.key());
  if (samples.dropped.count > 0) {
    context.findings.warning("dropped-rows", origin,
                             fmt::format("dropped {} for having no target within {} tokens{}",
                                         describe(samples.dropped), seq_length, way_out));
  }
  if (samples.truncated.count > 0) {
    context.findings.warning("truncated-rows", origin,
                             fmt::format("truncated {} to {} tokens{}", describe(samples.truncated),
                                         seq_length, way_out));
  }
}

Part part_of(const std::shared_ptr<const PreparedData>& data, std::span<const Sample> samples,
             Use use, const Recipe& recipe) {
  const bool shuffles = use == Use::train && recipe.data.shuffle;
  Packing packing = shuffles ? Packing::tight : Packing::in_order;
  if (!recipe.data.pack) packing = Packing::none;
  const SharedRows rows = pack_samples(data, samples, recipe.data.seq_length, packing);
  int64_t tokens = 0;
  int64_t targets = 0;
  for (const Sample& sample : samples) {
    tokens += sample.inputs;
    targets += count_targets(*data, sample);
  }
  return {.rows = shuffles ? shuffled(rows, recipe.seed) : rows,
          .report = {{"samples", samples.size()}, {"tokens", tokens}, {"targets", targets}}};
}

std::shared_ptr<const PreparedData> open_prepared(const SourceRequest& request,
                                                  SourceContext& context) {
  const Input& input = request.input;
  if (input.kind == InputKind::prepared) {
    auto data = std::make_shared<const PreparedData>(input.path);
    check_settled(request, data->manifest(), context);
    return data;
  }
  const DataSettings& settings = context.recipe.data;
  auto data = std::make_shared<const PreparedData>(
      prepare_cached(input, {settings.columns, settings.loss_on}, context.tokenizer));
  const std::set<std::string>& read = data->manifest().mapped_columns;
  context.mapped_columns_read.insert(read.begin(), read.end());
  return data;
}

}  // namespace

Source open_documents(const SourceRequest& request, SourceContext& context) {
  const Recipe& recipe = context.recipe;
  const auto data = open_prepared(request, context);
  check_vocabulary(request.input, data->manifest(), context.vocabulary);
  const Samples samples = cut_samples(*data, recipe.data.seq_length);
  report_losses(request, samples, data->manifest().documents, context);

  Source source;
  std::span<const Sample> kept = samples.all;
  if (request.use == Use::train && recipe.data.eval.fraction) {
    const int64_t held =
        held_out_samples(request.input, std::ssize(kept), *recipe.data.eval.fraction);
    source.eval = part_of(data, kept.last(held), Use::eval, recipe);
    kept = kept.first(kept.size() - held);
  }
  Part& whole = request.use == Use::train ? source.train : source.eval;
  whole = part_of(data, kept, request.use, recipe);
  whole.report["dropped"] = samples.dropped.count;
  whole.report["truncated"] = samples.truncated.count;
  whole.report["checksum"] = as_hex(sampled_checksum(bin_file(data->tokens().prefix())));
  whole.report["whole_checksum"] = data->manifest().checksum;
  return source;
}

}  // namespace lockstep::data
