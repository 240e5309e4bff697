#include "weights/peft_writer.h"

#include <ATen/ATen.h>

#include <algorithm>
#include <map>
#include <string>

#include "base/json_text.h"
#include "formats/safetensors.h"
#include "plan/tp_notation.h"
#include "weights/peft_reader.h"

namespace lockstep {
namespace {

/// PEFT wraps the experts' module for each adapted parameter in turn, the first innermost.
std::string wrapper_name(const std::vector<AdapterSpec>& adapters, size_t index) {
  const std::string_view module = tp::parent_of(adapters[index].target);
  std::string name(module);
  for (size_t later = index + 1; later < adapters.size(); ++later) {
    if (tp::parent_of(adapters[later].target) == module) name += ".base_layer";
  }
  return name;
}

at::Tensor read_factor(const ParamSpec& spec, WeightReader& reader) {
  const at::Tensor values = at::empty({spec.rows(), spec.columns()}, at::kFloat);
  reader.read(spec, spec.whole(), values);
  return values.view({spec.stack(), -1, spec.columns()});
}

}  // namespace

void write_peft_folder(const Path& folder, const AdapterFiles& files, const Texts& companions,
                       const Declarations& model, WeightReader& reader) {
  for (const auto& [name, text] : companions) write_atomically(folder / name, text);
  write_atomically(folder / kAdapterConfigFile, json_text(files.config, 2) + "\n");

  std::map<std::string, const ParamSpec*> specs;
  for (const ParamSpec& spec : model.params) specs[spec.name] = &spec;
  std::vector<TensorInfo> tensors;
  for (size_t index = 0; index < files.adapters.size(); ++index) {
    const AdapterSpec& adapter = files.adapters[index];
    const ParamSpec& a = *specs.at(adapter.a_name());
    const std::string module =
        a.shape.size() == 3 ? wrapper_name(files.adapters, index) : adapter.target;
    tensors.push_back({peft_tensor_name(module, 'A'), at::kFloat, {a.rows(), a.columns()}});
    tensors.push_back({peft_tensor_name(module, 'B'), at::kFloat, {adapter.rows.size(), a.rows()}});
  }

  SafetensorsWriter writer(folder / kAdapterWeightsFile, tensors);
  for (const AdapterSpec& adapter : files.adapters) {
    writer.append(read_factor(*specs.at(adapter.a_name()), reader));
    // [rows, rank, experts]
    writer.append(read_factor(*specs.at(adapter.b_name()), reader).permute({1, 2, 0}));
  }
  writer.finish();
}

}  // namespace lockstep
