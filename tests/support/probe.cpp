// lockstep_probe RECIPE RANKS OUT_DIR [key=value…]
// Trains on thread ranks, and writes the first gradients, the last weights and the metrics.

#include <fmt/format.h>

#include <exception>
#include <string>
#include <vector>

#include "base/error.h"
#include "check/capture.h"
#include "dialects/read.h"
#include "engine/metrics_log.h"
#include "formats/safetensors.h"
#include "tasks/registry.h"
#include "weights/export.h"

namespace lockstep {
namespace {

void write_tensors(const Path& path, const Task& task, const LogicalTensors& logical) {
  std::map<std::string, at::Tensor> tensors;
  for (size_t id = 0; id < logical.size(); ++id) {
    if (!logical[id].defined()) continue;
    tensors.merge(
        in_file_names(task.plan().model.params[id], task.model_files().names, logical[id]));
  }
  std::vector<TensorInfo> header;
  header.reserve(tensors.size());
  for (const auto& [name, tensor] : tensors) {
    header.push_back({name, tensor.scalar_type(), tensor.sizes().vec()});
  }
  SafetensorsWriter writer(path, header);
  for (const auto& [name, tensor] : tensors) writer.append(tensor);
  writer.finish();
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
