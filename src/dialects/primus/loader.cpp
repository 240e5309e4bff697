#include "dialects/primus/loader.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/text.h"
#include "dialects/primus/experiment.h"
#include "dialects/primus/translate.h"
#include "mlperf/split_size.h"
#include "plan/degrees.h"
#include "recipe/yaml.h"

namespace lockstep::primus {
namespace {

constexpr int64_t kMostWorkers = 1024;

/// The setting that gives the validation loader's workers, unless the file is not for Primus.
std::optional<Node> read_workers(const Path& file, const std::vector<std::string>& overrides) {
  if (!is_regular_file(file)) return std::nullopt;
  Findings repeated;  // The translation has reported these.
  Node document = read_yaml_file(file, repeated);
  if (!recognises(document)) return std::nullopt;
  const Node settings =
      read_experiment(std::move(document), file, parse_overrides(overrides, repeated), repeated)
          .settings();
  const Node* workers = settings.find_value("val_num_workers");
  if (workers == nullptr) workers = settings.find_value("num_workers");
  const bool is_count = workers != nullptr && workers->scalar.is_number_integer() &&
                        workers->scalar >= 0 && workers->scalar <= kMostWorkers;
  return is_count ? std::optional(*workers) : std::nullopt;
}

std::vector<int64_t> worker_counts_that_cover(const LoaderShape& shape) {
  constexpr size_t kMostListed = 8;
  std::vector<int64_t> counts;
  for (int64_t workers = 0; workers <= kMostWorkers && counts.size() < kMostListed; ++workers) {
    if (samples_read_by_energon(shape, workers) == shape.samples) counts.push_back(workers);
  }
  return counts;
}

}  // namespace

int64_t samples_read_by_energon(const LoaderShape& shape, int64_t workers) {
  workers = std::max<int64_t>(workers, 1);
  const int64_t rows_in_a_round = shape.data_ranks * shape.micro_batch;
  const int64_t batches = divide_up(shape.samples, rows_in_a_round);
  // Scaled by the count of workers, so that each one's run is a whole number.
  int64_t scaled = 0;
  for (int64_t worker = 0; worker < workers; ++worker) {
    const int64_t share = (batches / workers) + (worker < batches % workers ? 1 : 0);
    scaled += std::min(shape.samples, share * rows_in_a_round * workers);
  }
  return scaled / workers;
}

void compare_with_energon(const Recipe& recipe, const std::vector<std::string>& overrides,
                          std::optional<int> ranks, Findings& findings) {
  if (recipe.task != TaskKind::flux || recipe.data.eval.sources.size() != 1) return;
  const std::optional<Node> workers = read_workers(recipe.file, overrides);
  const auto split = mlperf::size_of_split(recipe.data.eval.sources.front().path);
  if (!workers || !split) return;
  const ParallelSettings& parallel = recipe.parallel;
  const int64_t data_ranks = ranks ? *ranks / parallel.tensor / parallel.pipeline / parallel.context
                                   : recipe.train.global_batch / recipe.train.micro_batch;
  if (data_ranks == 0) return;
  const LoaderShape shape{split->samples, data_ranks, recipe.train.micro_batch};
  const auto count = workers->scalar.get<int64_t>();
  const int64_t read = samples_read_by_energon(shape, count);
  if (read == shape.samples) return;
  findings.note(
      "energon-loses-samples", workers->origin,
      fmt::format("with {} on each of {} and micro-batches of {}, Primus' loader (Energon) would "
                  "read only {} of {} validation samples in a full evaluation, and lose {}; there, "
                  "these worker counts lose none: {}. Lockstep loses none with any",
                  counted(count, "worker"), counted(data_ranks, "data-parallel rank"),
                  shape.micro_batch, with_commas(read), with_commas(shape.samples),
                  with_commas(shape.samples - read),
                  fmt::join(worker_counts_that_cover(shape), ", ")));
}

}  // namespace lockstep::primus
