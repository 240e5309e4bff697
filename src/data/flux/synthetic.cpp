#include "data/flux/synthetic.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/error.h"
#include "data/flux/folders.h"
#include "data/flux/generated.h"
#include "plan/degrees.h"

namespace lockstep::flux_data {
namespace {

constexpr int64_t kSamplesInAShard = 1024;

std::vector<ShardSource> synthetic_sources(const SyntheticJob& job, int64_t samples) {
  const auto& [text_tokens, text_width, pooled_width, channels, sides] = job.shapes;
  const std::string fingerprint =
      fmt::format("{} from seed {}: {} {} {} {} {}", samples, job.seed, text_tokens, text_width,
                  pooled_width, channels, sides);
  return {static_cast<size_t>(divide_up(samples, kSamplesInAShard)), {kSynthetic, fingerprint}};
}

SplitReport write_generated(const FluxSplit& split, SplitWriter& writer) {
  for (int64_t first = 0; first < split.size(); first += kSamplesInAShard) {
    if (writer.has_shard(first / kSamplesInAShard)) continue;
    writer.write_shard(first / kSamplesInAShard, [&](const SplitWriter::AddSample& add) {
      for (int64_t row = first; row < std::min(split.size(), first + kSamplesInAShard); ++row) {
        const FluxSample sample = split.at(row);
        add({fmt::format("{:08}", row),
             {stored_array(sample.t5), stored_array(sample.clip), stored_array(sample.mean),
              stored_array(sample.logvar)},
             sample.timestep});
      }
    });
  }
  return writer.finish();
}

}  // namespace

std::vector<SplitReport> write_synthetic(const Path& root, const SyntheticJob& job) {
  using Use = GeneratedSplit::Use;
  const int64_t val_samples = round_up(job.val_samples.value_or(job.samples), kEvalTimesteps);
  const GeneratedSplit train(job.seed, Use::training, job.samples, job.shapes);
  const GeneratedSplit val(job.seed, Use::evaluation, val_samples, job.shapes);

  const Path empty_folder = root / kEmptyEncodings;
  const Path own_mark = empty_folder / kSyntheticMark;
  const bool has_encodings = exists(empty_folder / kEmptyT5) || exists(empty_folder / kEmptyClip);
  if (has_encodings && !exists(own_mark)) {
    throw InputError("{} belongs to other data; choose another output", empty_folder.string());
  }
  SplitWriter train_writer(root, std::string(kTrain), synthetic_sources(job, train.size()));
  SplitWriter val_writer(root, std::string(kVal), synthetic_sources(job, val.size()));
  write_atomically(own_mark, "");
  write_empty_encodings(empty_folder, train.empty_encodings());
  return {write_generated(train, train_writer), write_generated(val, val_writer)};
}

}  // namespace lockstep::flux_data
