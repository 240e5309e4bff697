// lockstep_probe RECIPE RANKS OUT_DIR [key=value…]
// Trains on thread ranks, and writes the first gradients, the last weights and the metrics.
// For Flux it adds what was drawn for the first step and the last evaluation, and the first output.

#include <c10/core/GradMode.h>
#include <fmt/format.h>

#include <exception>
#include <string>
#include <vector>

#include "base/error.h"
#include "check/capture.h"
#include "comm/threads.h"
#include "dialects/read.h"
#include "engine/metrics_log.h"
#include "formats/safetensors.h"
#include "tasks/flux/batch.h"
#include "tasks/registry.h"
#include "weights/file_tensors.h"
#include "weights/reader.h"

namespace lockstep {
namespace {

using NamedTensors = std::map<std::string, at::Tensor>;

void write_tensors(const Path& path, const NamedTensors& tensors) {
  std::vector<TensorInfo> header;
  header.reserve(tensors.size());
  for (const auto& [name, tensor] : tensors) {
    header.push_back({name, tensor.scalar_type(), tensor.sizes().vec()});
  }
  SafetensorsWriter writer(path, header);
  for (const auto& [name, tensor] : tensors) writer.append(tensor);
  writer.finish();
}

/// A parameter's tensors as its first spelling names and shapes them, without the copies.
NamedTensors in_file_names(const ParamSpec& spec, const NameMap& names,
                           const at::Tensor& logical_matrix) {
  const at::Tensor matrix = logical_matrix.reshape({spec.rows(), spec.columns()});
  NamedTensors tensors;
  for (const FileTensor& part : file_tensors(spec, rule_of(spec, names).spellings.front())) {
    tensors[part.name] = part_of(matrix, spec.whole(), part.box).reshape(part.shape);
  }
  return tensors;
}

void write_tensors(const Path& path, const Task& task, const LogicalTensors& logical) {
  NamedTensors tensors;
  for (size_t id = 0; id < logical.size(); ++id) {
    if (!logical[id].defined()) continue;
    tensors.merge(
        in_file_names(task.plan().model.params[id], task.model_files().names, logical[id]));
  }
  write_tensors(path, tensors);
}

/// [image tokens, samples, patch width], for the whole first step of a task on one rank.
at::Tensor first_flux_output(const Task& task, const Recipe& recipe) {
  Flow flow;
  run_on_threads(1, [&](World& world) {
    const c10::NoGradGuard no_grad;
    const Groups groups(task.plan(), world);
    ParamStore store(task.plan(), groups, Purpose::evaluation);
    task.load_initial_weights(store);
    store.refresh();
    const auto batch = task.micro_batch({.rows = {0, recipe.train.global_batch}, .step = 1}, store,
                                        groups, TrainingStep{.term_scales = {{"loss", 1}}});
    for (const UnitId unit : task.plan().units_of(0, 0)) {
      store.request(unit);
      store.await(unit);
      batch->forward(unit, 0, flow);
      store.release(unit);
    }
  });
  return flow.terms.front().root;
}

NamedTensors flux_tensors(const Task& task, const Recipe& recipe) {
  NamedTensors tensors{{"output", first_flux_output(task, recipe)}};
  const int64_t count = tensors["output"].size(0) * tensors["output"].size(2);
  const flux::Draws training(recipe.seed, Purpose::training, 1);
  const Range samples{0, recipe.train.global_batch};
  std::vector<float> times;
  std::vector<int64_t> drops;
  for (int64_t sample = 0; sample < samples.end; ++sample) {
    times.push_back(training.time(sample, recipe.flux.timesteps));
    drops.push_back(training.drops_prompt(sample, recipe.flux.prompt_dropout) ? 1 : 0);
  }
  tensors["times"] = at::tensor(times);
  tensors["drops"] = at::tensor(drops);
  tensors["noise"] = training.noise(samples, count, at::kCPU);
  tensors["latent_noise"] = training.latent_noise(samples, count, at::kCPU);
  const flux::Draws evaluation(recipe.seed, Purpose::evaluation, recipe.train.steps);
  const Range scored{0, task.rows(Purpose::evaluation)};
  tensors["eval_noise"] = evaluation.noise(scored, count, at::kCPU);
  tensors["eval_latent_noise"] = evaluation.latent_noise(scored, count, at::kCPU);
  return tensors;
}

void probe(const std::vector<std::string>& arguments) {
  Findings findings;
  const Recipe recipe =
      read_recipe(arguments.at(0), {arguments.begin() + 3, arguments.end()}, findings);
  const auto task = prepare_task(recipe, std::stoi(arguments.at(1)), Purpose::training, findings);
  const Capture capture = capture_run({{*task, recipe}});
  if (!capture.drifted.empty()) {
    throw Error("the copies of {} differ", task->plan().param(*capture.drifted.begin()).name);
  }
  const Path folder = arguments.at(2);
  write_tensors(folder / "gradients.safetensors", *task, capture.first_gradients);
  write_tensors(folder / "weights.safetensors", *task, capture.weights);
  if (recipe.task == TaskKind::flux && arguments.at(1) == "1") {
    write_tensors(folder / "flux.safetensors", flux_tensors(*task, recipe));
  }
  OutputFile metrics(folder / "metrics.jsonl");
  for (const StepReport& step : capture.steps) metrics.write(to_json(step).dump() + "\n");
  for (const EvalReport& report : capture.evaluations) metrics.write(to_json(report).dump() + "\n");
}

}  // namespace
}  // namespace lockstep

int main(int argc, char** argv) {
  try {
    if (argc < 4) throw lockstep::Error("usage: lockstep_probe RECIPE RANKS OUT_DIR [key=value…]");
    lockstep::probe({argv + 1, argv + argc});
    return 0;
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
