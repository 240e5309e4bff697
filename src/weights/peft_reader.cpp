#include "weights/peft_reader.h"

#include <ATen/ATen.h>
#include <fmt/ranges.h>

#include <filesystem>

#include "base/error.h"
#include "plan/tp_notation.h"
#include "weights/carried.h"
#include "weights/file_tensors.h"
#include "weights/mismatches.h"

namespace lockstep {
namespace {

constexpr std::string_view kPeftPrefix = "base_model.model.";

Path peft_file(const Path& folder, std::string_view name) {
  if (std::filesystem::exists(folder / name)) return folder / name;
  if (name == kAdapterWeightsFile && std::filesystem::exists(folder / "adapter_model.bin")) {
    throw InputError(
        "{} has its adapter only as adapter_model.bin, which Lockstep does not read; load it with "
        "PEFT and call `save_pretrained` to get safetensors",
        folder.string());
  }
  throw InputError("there is no {}; name a folder that PEFT saved, or a LoRA run's export",
                   (folder / name).string());
}

}  // namespace

std::string peft_tensor_name(const std::string& module, char factor) {
  return fmt::format("{}{}.lora_{}.weight", kPeftPrefix, module, factor);
}

PeftReader::PeftReader(const Path& folder, const Declarations& model, const NameMap& names)
    : config_(peft_file(folder, kAdapterConfigFile)),
      file_(peft_file(folder, kAdapterWeightsFile)) {
  find_pairs();
  for (const ParamSpec& spec : model.params) {
    if (spec.is_vector() || spec.kind == ParamKind::buffer) continue;
    for (const std::vector<std::string>& spelling : rule_of(spec, names).spellings) {
      for (const FileTensor& tensor : file_tensors(spec, spelling)) {
        if (tensor.shape.size() == 3) {
          place_stack(spec, tensor.name);
        } else {
          place_module(spec, tensor.name, tensor.box.rows);
        }
      }
    }
  }
  require_all_placed(names);
}

std::vector<const LowRankDelta*> PeftReader::deltas_within(const std::string& parameter,
                                                           Range rows) const {
  std::vector<const LowRankDelta*> found;
  if (!deltas_.contains(parameter)) return found;
  for (const LowRankDelta& delta : deltas_.at(parameter)) {
    if (intersection(delta.rows, rows) == delta.rows) found.push_back(&delta);
  }
  return found;
}

void PeftReader::find_pairs() {
  for (const TensorInfo& info : file_.tensors()) {
    if (is_plain_real(info.dtype)) shapes_[info.name] = info.shape;
  }
  std::vector<std::string> others;
  for (const TensorInfo& info : file_.tensors()) {
    std::string module(tp::parent_of(tp::parent_of(info.name)));
    if (module.starts_with(kPeftPrefix)) module.erase(0, kPeftPrefix.size());
    const std::string a = peft_tensor_name(module, 'A');
    const std::string b = peft_tensor_name(module, 'B');
    if ((info.name == a || info.name == b) && shapes_.contains(a) && shapes_.contains(b)) {
      unplaced_.insert(module);
    } else {
      others.push_back(fmt::format("{} {}", info.name, dtype_name(info.dtype)));
    }
  }
  if (file_.tensors().empty()) throw InputError("{} has no tensors", file_.path().string());
  if (others.empty()) return;
  throw InputError(
      "{} has tensors that are not one of a real-valued pair lora_A and lora_B:{}\nAdapters on "
      "embeddings and whole saved modules are not implemented; merge this adapter with PEFT's "
      "`merge_and_unload`",
      file_.path().string(), list_some("tensors", others));
}

bool PeftReader::has_shapes(const std::string& module, int64_t ranks, int64_t rows,
                            int64_t columns) const {
  return shapes_.at(peft_tensor_name(module, 'A')) == Shape{ranks, columns} &&
         shapes_.at(peft_tensor_name(module, 'B')) == Shape{rows, ranks};
}

at::Tensor PeftReader::factor(const std::string& module, char which) const {
  return file_.view(peft_tensor_name(module, which));
}

void PeftReader::place_module(const ParamSpec& spec, const std::string& tensor, Range rows) {
  const std::string module(tp::parent_of(tensor));
  if (!tensor.ends_with(".weight") || unplaced_.erase(module) == 0) return;
  const int64_t rank = config_.rank_of(module);
  if (has_shapes(module, rank, rows.size(), spec.columns())) {
    deltas_[spec.name].push_back(
        {rows, factor(module, 'A'), factor(module, 'B'), config_.alpha_of(module)});
    return;
  }
  misshapen_.push_back(fmt::format("{} has A {} and B {}, but rank {} needs [{}, {}] and [{}, {}]",
                                   module, shapes_.at(peft_tensor_name(module, 'A')),
                                   shapes_.at(peft_tensor_name(module, 'B')), rank, rank,
                                   spec.columns(), rows.size(), rank));
}

// PEFT wraps the experts' module once for each adapted parameter, and names the factors after the
// wrapper. Their shapes tell whose they are. A has the experts outermost, and B innermost.
void PeftReader::place_stack(const ParamSpec& spec, const std::string& parameter) {
  const int64_t experts = spec.stack();
  const int64_t rows = spec.rows() / experts;
  const int64_t rank = config_.rank_of(parameter);
  const double alpha = config_.alpha_of(parameter);
  const std::string outer(tp::parent_of(parameter));
  for (const std::string& module : {outer + ".base_layer", outer}) {
    if (!unplaced_.contains(module) || !has_shapes(module, experts * rank, rows, spec.columns())) {
      continue;
    }
    unplaced_.erase(module);
    const at::Tensor a = factor(module, 'A').view({experts, rank, spec.columns()});
    const at::Tensor b = factor(module, 'B').view({rows, rank, experts});
    for (int64_t expert = 0; expert < experts; ++expert) {
      deltas_[spec.name].push_back(
          {shifted({0, rows}, expert * rows), a[expert], b.select(2, expert), alpha});
    }
    return;
  }
}

void PeftReader::require_all_placed(const NameMap& names) const {
  for (const std::string& module : unplaced_) {
    if (!carried_name(names, module + ".weight")) continue;
    throw InputError(
        "{} adapts {}, a part of the model that Lockstep carries along unchanged; merge it with "
        "PEFT, or train it with that part in `exclude_modules`",
        file_.path().string(), module);
  }
  std::vector<std::string> unplaced;
  unplaced.reserve(unplaced_.size());
  for (const std::string& module : unplaced_) {
    unplaced.push_back(fmt::format("{} with A {} and B {}", module,
                                   shapes_.at(peft_tensor_name(module, 'A')),
                                   shapes_.at(peft_tensor_name(module, 'B'))));
  }
  const std::string faults =
      list_some("adapters for which the model has no such weight", unplaced) +
      list_some("adapters of another shape", misshapen_);
  if (faults.empty()) return;
  throw InputError("{} does not fit the model:{}\nUse the model that the adapter was trained on",
                   file_.path().string(), faults);
}

}  // namespace lockstep
