#pragma once

#include <gmock/gmock.h>

#include <functional>
#include <memory>
#include <mutex>
#include <sstream>
#include <string>
#include <vector>

#include "comm/threads.h"
#include "data/flux/synthetic.h"
#include "engine/output.h"
#include "engine/run.h"
#include "recipe/load.h"
#include "support/scratch.h"
#include "tasks/registry.h"

namespace lockstep::testing {

/// A task that passes everything on, and lets a test see or change what is asked of it.
class TamperedTask final : public Task {
 public:
  explicit TamperedTask(std::unique_ptr<Task> task) : task_(std::move(task)) {}

  std::function<void(BatchRequest&)> before_count = [](BatchRequest&) {};
  std::function<void(BatchRequest&)> before_batch = [](BatchRequest&) {};

  const Plan& plan() const override { return task_->plan(); }
  const std::vector<TermWeight>& terms() const override { return task_->terms(); }
  std::vector<Counter> counters() const override { return task_->counters(); }
  std::optional<std::string> sample_counter() const override { return task_->sample_counter(); }
  Json metrics(const Sums& sums, Purpose purpose) const override {
    return task_->metrics(sums, purpose);
  }
  std::string describe_row() const override { return task_->describe_row(); }
  TaskMaker miniature(Recipe& small, Scale scale, Replacements& replacements) const override {
    return task_->miniature(small, scale, replacements);
  }
  void open_weights(Findings& findings) override { task_->open_weights(findings); }
  void open_data(Findings& findings) override { task_->open_data(findings); }
  const ModelFiles& model_files() const override { return task_->model_files(); }
  void load_initial_weights(const ParamStore& store) const override {
    task_->load_initial_weights(store);
  }
  int64_t rows(Purpose purpose) const override { return task_->rows(purpose); }
  Json data_report() const override { return task_->data_report(); }

  Counts count(const BatchRequest& request) const override {
    BatchRequest changed = request;
    before_count(changed);
    return task_->count(changed);
  }

  std::unique_ptr<MicroBatch> micro_batch(const BatchRequest& request, const ParamStore& store,
                                          const Groups& groups,
                                          std::optional<TrainingStep> training) const override {
    BatchRequest changed = request;
    before_batch(changed);
    return task_->micro_batch(changed, store, groups, std::move(training));
  }

 private:
  std::unique_ptr<Task> task_;
};

/// Whole runs of a very small Flux on thread ranks, with 20 training and 24 validation samples.
class FluxRuns : public ::testing::Test {
 protected:
  using Settings = std::vector<std::string>;

  FluxRuns() {
    flux_data::write_synthetic(scratch / "data", {.samples = 20, .shapes = {2, 4, 4, 2, {4, 4}}});
  }

  /// Sets `recipe` and `task`, and opens no data.
  void plan(const Settings& settings, int ranks) {
    const std::string yaml = fmt::format(R"(
task: flux
output: '{0}/run'
model:
  config: {{num_layers: 1, num_single_layers: 1, num_attention_heads: 2, attention_head_dim: 6,
            axes_dims_rope: [2, 2, 2], joint_attention_dim: 4, pooled_projection_dim: 4,
            in_channels: 8}}
flux: {{text_tokens: 2, latent_size: [4, 4], eval_timesteps: dataset}}
data: {{train: '{0}/data/train', eval: '{0}/data/val'}}
train: {{steps: 4, global_batch: 12, micro_batch: 2}}
optimizer: {{lr: 1e-2}}
)",
                                         scratch.path().string());
    findings = {};
    recipe = parse_recipe(yaml, settings, findings);
    task = std::make_unique<TamperedTask>(
        prepare_without_data(recipe, ranks, Purpose::training, findings));
  }

  void prepare(const Settings& settings, int ranks = 1) {
    plan(settings, ranks);
    prepare_data(recipe, *task, Purpose::training, findings);
  }

  void on_all_ranks(const std::function<void(World&, Console&)>& body) const {
    run_on_threads(task->plan().mesh.size(Axis::world), [&](World& world) {
      Console silent(nullptr);
      body(world, silent);
    });
  }

  void train() const {
    on_all_ranks(
        [&](World& world, Console& silent) { run_training(*task, recipe, world, silent); });
  }

  /// This field of each line in metrics.jsonl that has `having`.
  std::vector<Json> logged(const char* field, const char* having) const {
    std::vector<Json> values;
    std::istringstream lines(read_file(recipe.output / "metrics.jsonl"));
    for (std::string text; std::getline(lines, text);) {
      const Json line = Json::parse(text);
      if (line.contains(having)) values.push_back(line.at(field));
    }
    return values;
  }

  Json summary() const { return Json::parse(read_file(recipe.output / "summary.json")); }
  std::string exported() const { return read_file(export_folder(recipe) / "model.safetensors"); }

  Scratch scratch;
  Findings findings;
  Recipe recipe;
  std::unique_ptr<TamperedTask> task;
};

}  // namespace lockstep::testing
