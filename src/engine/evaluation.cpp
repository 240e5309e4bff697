#include "engine/evaluation.h"

#include <algorithm>
#include <numeric>

#include "base/error.h"
#include "base/text.h"
#include "engine/executor.h"
#include "plan/batches.h"
#include "plan/degrees.h"

namespace lockstep {
namespace {

void require_coverage(const Task& task, int64_t rows, const Counts& counts, const Sums& sums) {
  if (counts.rows != rows) {
    throw Error("the evaluation read {} of its {} rows, so its loss is not reported",
                with_commas(counts.rows), with_commas(rows));
  }
  const std::optional<std::string> counter = task.sample_counter();
  if (!counter) return;
  const std::vector<double>& parts = sums.at(*counter);
  const double scored = std::accumulate(parts.begin(), parts.end(), 0.0);
  if (scored == static_cast<double>(counts.samples)) return;
  throw Error("the evaluation scored {} of its {} samples, so its loss is not reported", scored,
              counts.samples);
}

}  // namespace

int64_t rows_to_evaluate(const Task& task, const Recipe& recipe) {
  const int64_t rows = task.rows(Purpose::evaluation);
  return std::min(rows, recipe.eval.samples.value_or(rows));
}

bool reaches_target(const Recipe& recipe, double eval_loss) {
  return recipe.eval.target_loss && eval_loss <= *recipe.eval.target_loss;
}

EvalReport evaluate(const Task& task, const Recipe& recipe, int64_t step, const Groups& groups,
                    ParamStore& store) {
  const Plan& plan = task.plan();
  const Group& data = groups.along(Axis::data);
  const int64_t micro_batch = recipe.train.micro_batch;
  const int64_t rows = rows_to_evaluate(task, recipe);
  // Every rank runs equally many; the rows past the end are padding.
  const int64_t micro_batches = divide_up(rows, micro_batch * data.size());
  // The first stage would otherwise run ahead without limit, and the others buffer all it sends.
  const int64_t at_once = int64_t{4} * plan.pipeline.stages;

  Counts counts;
  Tally tally;
  for (int64_t first = 0; first < micro_batches; first += at_once) {
    const MicroBatchSource source = [&](int index) {
      const BatchRequest request{
          .purpose = Purpose::evaluation,
          .rows = micro_batch_rows(0, micro_batch, data.size(), data.rank(), first + index),
          .row_limit = rows,
          .step = step};
      counts += task.count(request);
      return task.micro_batch(request, store, groups, std::nullopt);
    };
    const auto count = static_cast<int>(std::min(at_once, micro_batches - first));
    const Program program =
        make_programs(plan.pipeline, count, Purpose::evaluation)[groups.stage()];
    tally.add_sums(execute(program, Purpose::evaluation, plan, groups, store, source));
  }

  counts = summed_over_data(counts, groups);
  if (counts.terms.empty() || counts.terms.front() == 0) {
    throw InputError("the evaluation data has no target to score; check data.eval");
  }
  const Sums sums = tally.sums(task, groups);
  require_coverage(task, rows, counts, sums);
  const double numerator = sums.at(task.terms().front().name).front();
  return {.step = step,
          .loss = numerator / denominator_of(task, 0, counts, sums),
          .counts = counts,
          .metrics = task.metrics(sums, Purpose::evaluation)};
}

}  // namespace lockstep
