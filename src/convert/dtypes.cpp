#include "convert/dtypes.h"

#include <set>
#include <string>

#include "formats/quantised.h"
#include "formats/torch_archive.h"
#include "weights/file_tensors.h"

namespace lockstep {
namespace {

/// As in published FP8 models, routers, compressors and indexers keep their dtype.
bool takes_fp8(const ParamSpec& spec) {
  const auto is_in = [&](const char* block) { return spec.name.find(block) != std::string::npos; };
  return !spec.is_vector() && spec.storage == Storage::compute && spec.name.ends_with(".weight") &&
         (is_in(".attention.") || is_in(".mlp.")) && !is_in(".compressor.") && !is_in(".indexer.");
}

Json fp8_config(const Declarations& model, const ModelFiles& files) {
  constexpr std::string_view kWeight = ".weight";
  std::set<std::string> unconverted{"lm_head"};
  const auto leave = [&](const std::string& name) {
    if (name.ends_with(kWeight)) unconverted.insert(name.substr(0, name.size() - kWeight.size()));
  };
  for (const ParamSpec& spec : model.params) {
    if (spec.is_vector() || takes_fp8(spec)) continue;
    for (const std::vector<std::string>& spelling : rule_of(spec, files.names).spellings) {
      for (const std::string& name : spelling) leave(name);
    }
  }
  for (const CarriedTensor& tensor : files.carried) {
    if (tensor.info.shape.size() > 1 && c10::elementSize(tensor.info.dtype) > 1) {
      leave(tensor.info.name);
    }
  }
  const BlockSize block;
  return {{"quant_method", "fp8"},
          {"fmt", "e4m3"},
          {"activation_scheme", "dynamic"},
          {"weight_block_size", {block.rows, block.columns}},
          {"modules_to_not_convert", unconverted}};
}

/// Under whichever names the config and its parts use.
void state_dtype(Json& config, at::ScalarType dtype) {
  const std::string name = torch_name(dtype).substr(std::string_view("torch.").size());
  if (!config.contains("torch_dtype")) config["dtype"] = name;
  for (const char* key : {"dtype", "torch_dtype"}) {
    if (config.contains(key)) config[key] = name;
    if (config.contains("text_config") && config["text_config"].contains(key)) {
      config["text_config"][key] = name;
    }
  }
}

}  // namespace

void choose_dtypes(OpenModel& model, std::optional<at::ScalarType> chosen, ModelFiles& files) {
  const bool is_fp8 = chosen == at::kFloat8_e4m3fn;
  for (const ParamSpec& spec : model.declarations().params) {
    const bool changes = is_fp8 ? takes_fp8(spec) : chosen && spec.kind != ParamKind::buffer;
    files.dtypes[spec.name] = changes ? *chosen : model.weights().dtype(spec);
  }
  if (model.is_flux()) return;  // A diffusers config names no dtype.
  // A config that came from elsewhere may name another dtype than these weights have.
  state_dtype(files.config, files.dtype(model.declarations().params.front()));
  if (is_fp8) files.config["quantization_config"] = fp8_config(model.declarations(), files);
}

}  // namespace lockstep
