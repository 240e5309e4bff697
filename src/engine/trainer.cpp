#include "engine/trainer.h"

#include <ATen/ATen.h>
#include <ATen/record_function.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <iterator>

#include "base/error.h"
#include "engine/evaluation.h"
#include "engine/executor.h"
#include "engine/first_rank.h"
#include "engine/non_finite.h"
#include "engine/refusal.h"
#include "engine/stop_signals.h"
#include "ops/shape_only.h"
#include "ops/upload.h"
#include "optim/gradient_norm.h"
#include "optim/rules.h"
#include "optim/schedule.h"
#include "parallel/consensus.h"

namespace lockstep {
namespace {

/// A step without targets has a loss of zero, and no gradient.
double per_count(double amount, double count) { return count > 0 ? amount / count : 0; }

/// The backward passes divided by the count that was known beforehand.
void apply_late_denominator(const Task& task, const Counts& counts, const Sums& sums,
                            const ParamStore& store) {
  if (!task.late_denominator()) return;
  const double correction =
      per_count(static_cast<double>(counts.terms.front()), denominator_of(task, 0, counts, sums));
  for (const Shard& shard : store.shards()) {
    if (shard.grad.defined()) shard.grad.mul_(correction);
  }
}

}  // namespace

int micro_batches_of(const Plan& plan, const Recipe& recipe) {
  const int64_t rows_at_once = recipe.train.micro_batch * plan.mesh.size(Axis::data);
  return static_cast<int>(recipe.train.global_batch / rows_at_once);
}

std::vector<Program> programs_of(const Plan& plan, const Recipe& recipe) {
  return make_programs(plan.pipeline, micro_batches_of(plan, recipe), Purpose::training);
}

Trainer::Trainer(const Task& task, const Recipe& recipe, World& world)
    : task_(task),
      recipe_(recipe),
      schedule_(schedule_batches(recipe.train, task.rows(Purpose::training))),
      memory_(world.device()),
      groups_(task.plan(), world),
      store_(task.plan(), groups_, Purpose::training),
      optimizer_(make_optimizer(recipe.optimizer, task.plan(), groups_, store_)) {
  for (const StateTensor& slot : optimizer_->state()) {
    state_bytes_.optimizer += static_cast<int64_t>(slot.tensor.nbytes());
  }
  state_bytes_.gradients = store_.gradient_bytes();
  state_bytes_.weights = memory_.live_bytes() - state_bytes_.total();
}

void Trainer::start() {
  task_.load_initial_weights(store_);
  store_.refresh();
}

void Trainer::reschedule() {
  schedule_ = schedule_batches(recipe_.train, task_.rows(Purpose::training), progress_);
}

void Trainer::resume(const Checkpoint& checkpoint, Target target) {
  progress_ = checkpoint.progress();
  target_ = target;
  reschedule();
  if (progress_.step > schedule_.steps || progress_.rows > schedule_.row_limit) {
    throw Refusal(
        "{} is at step {} and row {}, past the end of this run; raise train.{}, or choose another "
        "output",
        checkpoint.path().string(), progress_.step, progress_.rows,
        recipe_.train.epochs ? "epochs" : "steps");
  }
  if (task_.plan().model.borrows_weights()) task_.load_initial_weights(store_);
  // A finished run needs no optimizer state, and may have been saved without.
  checkpoint.load(task_.plan(), is_finished() ? store_.state() : state());
  store_.refresh();
}

std::vector<StateTensor> Trainer::state() const {
  std::vector<StateTensor> tensors = store_.state();
  std::ranges::move(optimizer_->state(), std::back_inserter(tensors));
  return tensors;
}

void Trainer::train_to(int64_t last_step, const Observers& observers) {
  while (progress_.step < last_step && target_ == Target::open && stop_signal_ == 0) {
    for (Observer* observer : observers) observer->before_step(progress_.step + 1);
    const auto micro_batches = static_cast<int>(requests_of_step(/*is_shape_only=*/false).size());
    std::vector<Program> programs =
        make_programs(task_.plan().pipeline, micro_batches, Purpose::training);
    const StepReport report = step({std::move(programs[groups_.stage()])}, observers);
    for (Observer* observer : observers) observer->on_step(report);
    if (is_evaluation_due(report)) evaluate(observers);
    for (Observer* observer : observers) observer->after_step(progress_);
  }
}

bool Trainer::is_evaluation_due(const StepReport& report) const {
  if (task_.rows(Purpose::evaluation) == 0) return false;
  if (progress_.step == schedule_.steps) return true;
  if (const std::optional<int64_t> rows = recipe_.eval.every_samples) {
    return progress_.rows / *rows > (progress_.rows - report.counts.rows) / *rows;
  }
  return recipe_.eval.every > 0 && progress_.step % recipe_.eval.every == 0;
}

void Trainer::evaluate(const Observers& observers) {
  for (Observer* observer : observers) observer->before_evaluation(progress_);
  EvalReport report = lockstep::evaluate(task_, recipe_, progress_.step, groups_, store_);
  if (recipe_.eval.target_loss) {
    // One decision for all, even if a backend's sums differ in the last bit between ranks.
    report.reaches_target =
        holds_on_any_rank(groups_, reaches_target(recipe_, report.loss), "target loss");
  }
  if (report.reaches_target) target_ = Target::reached;
  for (Observer* observer : observers) observer->on_evaluation(report);
}

StepReport Trainer::step(const StepScript& script, const Observers& observers) {
  const auto start = std::chrono::steady_clock::now();
  memory_.reset_peak();
  const int64_t number = progress_.step + 1;
  const std::vector<BatchRequest> requests = requests_of_step(script.is_shape_only);
  Counts own;
  for (const BatchRequest& request : requests) own += task_.count(request);
  const Counts counts = summed_over_data(own, groups_);

  const Tally tally = accumulate_gradients(requests, counts, script, observers);
  const Sums sums = tally.sums(task_, groups_);
  apply_late_denominator(task_, counts, sums, store_);
  for (Observer* observer : observers) observer->on_gradients(number, store_);

  StepReport report{
      .progress = {number, progress_.rows + counts.rows, progress_.samples + counts.samples,
                   progress_.tokens + counts.tokens},
      .counts = counts,
      .metrics = task_.metrics(sums, Purpose::training),
      .grad_norm = gradient_norm(store_, groups_),
      .lr = learning_rate(recipe_, schedule_.steps, number)};
  for (size_t term = 0; term < task_.terms().size(); ++term) {
    const std::string& name = task_.terms()[term].name;
    const double denominator = denominator_of(task_, term, counts, sums);
    report.losses.emplace_back(name, per_count(sums.at(name).front(), denominator));
  }
  require_finite(report, script);
  update(report, tally);

  progress_ = report.progress;
  share_peak_and_signal(report);
  report.seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  return report;
}

std::vector<BatchRequest> Trainer::requests_of_step(bool is_shape_only) const {
  const Group& data = groups_.along(Axis::data);
  const int64_t micro_batch = recipe_.train.micro_batch;
  const int64_t count =
      global_batch_at(recipe_.train, progress_.rows) / (micro_batch * data.size());
  std::vector<BatchRequest> requests(count);
  for (int64_t index = 0; index < count; ++index) {
    requests[index] = {
        .rows = micro_batch_rows(progress_.rows, micro_batch, data.size(), data.rank(), index),
        .row_limit = schedule_.row_limit,
        .is_shape_only = is_shape_only || groups_.device().is_meta(),
        .step = progress_.step + 1};
  }
  return requests;
}

Tally Trainer::accumulate_gradients(const std::vector<BatchRequest>& requests, const Counts& counts,
                                    const StepScript& script, const Observers& observers,
                                    NonFiniteSearch* search) {
  TrainingStep training{
      .seed = recipe_.seed, .step = progress_.step + 1, .assumed_routing = script.assumed_routing};
  training.on_routing = [&](const RoutingChoice& choice) {
    for (Observer* observer : observers) observer->on_routing(choice);
  };
  for (size_t term = 0; term < counts.terms.size(); ++term) {
    const auto& [name, weight] = task_.terms()[term];
    training.term_scales[name] = per_count(weight, static_cast<double>(counts.terms[term]));
  }
  const MicroBatchSource source = [&](int index) {
    std::unique_ptr<MicroBatch> batch =
        task_.micro_batch(requests[index], store_, groups_, training);
    if (search != nullptr) batch = search->watch(std::move(batch), requests[index].rows);
    return batch;
  };
  store_.begin_step(static_cast<int>(requests.size()));
  Tally tally =
      execute(script.program, Purpose::training, task_.plan(), groups_, store_, source, observers);
  for (Observer* observer : observers) observer->after_program();
  RECORD_USER_SCOPE("finish gradients");
  store_.finish_step();
  return tally;
}

/// Good steps pay nothing for the search: a bad one is repeated, with every result looked at.
void Trainer::require_finite(const StepReport& report, const StepScript& script) {
  const double loss = report.losses.front().second;
  if (std::isfinite(loss) && std::isfinite(report.grad_norm)) return;
  NonFiniteSearch search(task_.plan(), store_);
  accumulate_gradients(requests_of_step(script.is_shape_only), report.counts, script, {}, &search);
  const std::string first = search.conclude(groups_);
  fail_together(
      groups_,
      Error("step {} has a loss of {} and a gradient norm of {}; stopped before the update. {}. "
            "Lower optimizer.lr, add schedule.warmup_steps, or check the data and the initial "
            "weights",
            report.progress.step, loss, report.grad_norm, first));
}

/// One reduction carries both, so that listening for signals costs a step nothing.
void Trainer::share_peak_and_signal(StepReport& report) {
  const std::vector<int64_t> own{memory_.peak_bytes(), StopSignals::received()};
  const at::Tensor largest = ops::upload(at::tensor(own), groups_.device());
  groups_.along(Axis::world).all_reduce(largest, Reduction::max, "peak bytes").wait();
  const at::Tensor on_host = ops::read_back(largest);
  report.peak_bytes = on_host.const_data_ptr<int64_t>()[0];
  stop_signal_ = static_cast<int>(on_host.const_data_ptr<int64_t>()[1]);
}

void Trainer::update(const StepReport& report, const Tally& tally) {
  RECORD_USER_SCOPE("update");
  optimizer_->apply({.step = report.progress.step,
                     .lr = report.lr,
                     .gradient_scale = clip_factor(report.grad_norm, recipe_.train.clip_norm)});
  apply_rules(recipe_, task_.plan(), tally.statistics(groups_), store_);
  store_.refresh();
}

}  // namespace lockstep
