#include <cmath>
#include <numeric>

#include "base/checksum.h"
#include "base/error.h"
#include "base/file_checksum.h"
#include "base/text.h"
#include "data/corpus_rows.h"
#include "data/prepared.h"
#include "data/source.h"

namespace lockstep::data {
namespace {

/// A corpus can be too large to read through at the start. The rest is checked as it is used.
constexpr int64_t kTokensCheckedFirst = int64_t{4} << 20;

/// The sequences that one of the shares of `split` owns.
Stretch share_of(const std::shared_ptr<const IndexedTokens>& corpus, std::vector<double> split,
                 int64_t share) {
  if (split.empty()) split = {1};
  split.resize(3);
  split = normalised(split);
  const auto boundary = [&](int64_t shares) {
    const double fraction = std::accumulate(split.begin(), split.begin() + shares, 0.0);
    return std::llrint(fraction * static_cast<double>(corpus->sequences()));
  };
  return {corpus, boundary(share), boundary(share + 1)};
}

Json report_of(const Stretch& stretch, int64_t samples, int64_t seq_length) {
  // Before `pad` and `mask_eod_loss` take theirs, which only reading every token would tell.
  const int64_t targets = std::min(samples * seq_length, stretch.tokens() - 1);
  return {{"samples", samples}, {"tokens", stretch.tokens()}, {"targets", targets}};
}

Part training_part(const Stretch& stretch, const WindowFormat& format, const SourceRequest& request,
                   const Recipe& recipe) {
  const int64_t windows = full_windows(stretch.tokens(), format.seq_length);
  const bool joins_epochs = recipe.data.shuffle && request.samples && stretch.tokens() > 1;
  if (windows == 0 && !joins_epochs) {
    throw InputError(
        "{} has {} tokens to train on, and one sample takes {}; lower data.seq_length, or give it "
        "more by data.megatron.split",
        request.input.path.string(), stretch.tokens(), format.seq_length + 1);
  }
  check_first_ids(stretch, format, kTokensCheckedFirst);
  Part part{.report = report_of(stretch, windows, format.seq_length)};
  const auto seed = static_cast<uint32_t>(format.megatron.seed.value_or(recipe.seed));
  if (!recipe.data.shuffle) {
    part.rows = window_rows(stretch, format, file_order(stretch, format.seq_length, windows));
  } else if (request.samples) {
    part.rows = window_rows(stretch, format,
                            megatron_order(stretch, format.seq_length, request.samples, seed));
  } else {
    part.rows = epoch_rows(stretch, format, seed);
  }
  return part;
}

/// Unlike training, evaluation keeps a short last window, so that it scores every token.
Part evaluation_part(Stretch stretch, const WindowFormat& format, const SourceRequest& request,
                     SourceContext& context) {
  if (request.eval_samples == 0) return {};
  const std::string path = request.input.path;
  if (stretch.tokens() < 2) {
    throw InputError("{} has {} tokens to evaluate on, in {} of its {} sequences; give it more",
                     path, stretch.tokens(), stretch.sequences(), stretch.corpus().sequences());
  }
  int64_t windows = full_windows(stretch.tokens() + format.seq_length - 1, format.seq_length);
  if (request.eval_samples > windows) {
    context.findings.warning(
        "few-eval-samples", context.recipe.origin("data.megatron.eval_samples"),
        fmt::format("{} has {} of the {} samples asked of it; each is scored once", path,
                    with_commas(windows), with_commas(request.eval_samples.value_or(0))));
  } else if (request.eval_samples) {
    windows = *request.eval_samples;
    stretch = stretch.first((windows * format.seq_length) + 1);
  }
  check_first_ids(stretch, format, kTokensCheckedFirst);
  return {.rows = window_rows(stretch, format, file_order(stretch, format.seq_length, windows)),
          .report = report_of(stretch, windows, format.seq_length)};
}

}  // namespace

Source open_corpus(const SourceRequest& request, SourceContext& context) {
  const Recipe& recipe = context.recipe;
  const DataSettings& data = recipe.data;
  const Path& prefix = request.input.path;
  if (std::filesystem::exists(mask_file(prefix))) {
    context.findings.warning(
        "mask-not-read", recipe.origin(request.key()),
        fmt::format(
            "named by its prefix, {} has the loss on every token; name the folder {} to use "
            "its loss mask",
            prefix.string(), prefix.parent_path().string()));
  }
  const auto corpus = std::make_shared<const IndexedTokens>(prefix);
  const WindowFormat format{data.seq_length, context.vocabulary, data.megatron};
  if (request.use == Use::eval) {
    return {.eval = evaluation_part(share_of(corpus, {}, 0), format, request, context)};
  }
  const std::vector<double>& split = data.megatron.split;
  Source source;
  Stretch training = share_of(corpus, split, 0);
  if (data.eval.fraction) {
    const int64_t windows = full_windows(training.tokens(), data.seq_length);
    const int64_t kept = windows - held_out_samples(request.input, windows, *data.eval.fraction);
    source.eval =
        evaluation_part(training.without_first(kept * data.seq_length), format, request, context);
    training = training.first((kept * data.seq_length) + 1);
  } else if (data.eval.sources.empty() && data.megatron.has_eval_share()) {
    source.eval = evaluation_part(share_of(corpus, split, 1), format, request, context);
  }
  source.train = training_part(training, format, request, recipe);
  source.train.report["checksum"] = as_hex(sampled_checksum(bin_file(prefix)));
  return source;
}

}  // namespace lockstep::data
