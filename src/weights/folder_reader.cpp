#include "weights/folder_reader.h"

#include <ATen/ATen.h>

#include <algorithm>
#include <set>
#include <utility>

#include "base/error.h"
#include "weights/mismatches.h"

namespace lockstep {
namespace {

/// Older versions of transformers saved this table, which follows from the config.
bool is_stale_rotary_table(const std::string& name) {
  return name.ends_with("rotary_emb.inv_freq");
}

/// It serves an engine that computes in the weights' format, and says nothing about them.
bool is_activation_scale(const std::string& name) {
  return name.ends_with(".input_scale") || name.ends_with(".activation_scale") ||
         name.ends_with(".k_scale") || name.ends_with(".v_scale");
}

}  // namespace

FolderReader::FolderReader(Path folder, const Declarations& model, const NameMap& names)
    : folder_(std::move(folder)), files_(open_weight_files(folder_)) {
  for (const SafetensorsFile& file : files_) {
    for (const TensorInfo& info : file.tensors()) stored_[info.name] = {&file, &info};
  }
  account_.entries = std::ssize(stored_);
  take_carried(names);
  take_scales();
  for (const ParamSpec& spec : model.params) {
    located_[spec.name] = locate(spec, rule_of(spec, names));
  }
  require_scales(model);
  require_fit(model);
}

void FolderReader::take_carried(const NameMap& names) {
  for (const SafetensorsFile& file : files_) {
    const auto carrier = std::make_shared<CarriedFile>(file.path());
    for (const TensorInfo& info : file.tensors()) {
      std::optional<std::string> name = carried_name(names, info.name);
      if (!name) continue;
      carried_.push_back(carrier->carry(info, std::move(*name)));
      stored_.erase(info.name);
    }
  }
  carried_ = in_order(std::move(carried_), folder_);
  account_.carried = std::ssize(carried_);
}

void FolderReader::take_scales() {
  const QuantisedSettings settings = quantised_settings(folder_);
  dequantised_dtype_ = settings.dtype;
  const FindTensor find = [&](const std::string& name) {
    const auto found = stored_.find(name);
    return found != stored_.end() ? found->second.info : nullptr;
  };
  for (auto& [name, stored] : stored_) {
    try {
      stored.quantisation = quantisation_of(*stored.info, find, settings.fp8_block);
    } catch (const InputError& error) {
      throw InputError("in {}, {}", stored.file->path().string(), error.what());
    }
    if (!stored.quantisation) continue;
    scales_.insert(stored.quantisation->scales);
    if (stored.quantisation->global_scale) scales_.insert(*stored.quantisation->global_scale);
  }
  account_.scales = std::ssize(scales_);
}

// If no spelling is complete, the one that comes nearest gives the most useful complaints.
FolderReader::Located FolderReader::locate(const ParamSpec& spec, const NameRule& rule) const {
  const auto is_there = [&](const FileTensor& tensor) { return stored_.contains(tensor.name); };
  Located located;
  double best_share = -1;
  for (const std::vector<std::string>& spelling : rule.spellings) {
    std::vector<FileTensor> parts = file_tensors(spec, spelling);
    const double share = static_cast<double>(std::ranges::count_if(parts, is_there)) /
                         static_cast<double>(parts.size());
    if (share <= best_share) continue;
    best_share = share;
    located.parts = std::move(parts);
  }
  for (const auto* copies : {&rule.written_copies, &rule.unwritten_copies}) {
    for (const std::string& name : *copies) {
      if (stored_.contains(name)) located.copies.push_back(whole_tensor(spec, name));
    }
  }
  return located;
}

// This comes first, because the scales and packed shapes of such a model would bury the cause.
void FolderReader::require_scales(const Declarations& model) const {
  std::set<std::string> tables;
  for (const ParamSpec& spec : model.params) {
    if (spec.storage != Storage::int64) continue;
    for (const FileTensor& part : located_.at(spec.name).parts) tables.insert(part.name);
  }
  std::vector<std::string> quantised;
  for (const auto& [name, stored] : stored_) {
    const at::ScalarType dtype = stored.info->dtype;
    if (c10::elementSize(dtype) > 1 || dtype == at::kBool || tables.contains(name)) continue;
    if (stored.quantisation || scales_.contains(name)) continue;
    quantised.push_back(fmt::format("{} is {}", name, dtype_name(dtype)));
  }
  if (quantised.empty()) return;
  throw InputError(
      "the weights in {} are quantised, but have no scales that Lockstep knows:{}\n"
      "Use a release of this model in BF16, F16, F32, block FP8, MXFP8, MXFP4 or NVFP4",
      folder_.string(), list_some("quantised tensors", quantised));
}

void FolderReader::require_fit(const Declarations& model) {
  Mismatches mismatches(model);
  std::set<std::string> placed;
  const auto place = [&](const ParamSpec& spec, const FileTensor& tensor) {
    const auto found = stored_.find(tensor.name);
    if (found == stored_.end()) {
      mismatches.missing(tensor.name, tensor.shape);
      return;
    }
    placed.insert(tensor.name);
    const Stored& stored = found->second;
    const Shape& shape = stored.quantisation ? stored.quantisation->shape : stored.info->shape;
    if (shape != tensor.shape) mismatches.misshapen(tensor.name, shape, tensor.shape);
    if (!suits(spec, dtype_of_tensor(tensor))) {
      mismatches.mistyped(spec, tensor.name, stored.info->dtype);
    }
  };
  for (const ParamSpec& spec : model.params) {
    const Located& located = located_.at(spec.name);
    const size_t placed_before = placed.size();
    for (const FileTensor& part : located.parts) place(spec, part);
    if (placed.size() == placed_before) mismatches.absent(spec);
    for (const FileTensor& copy : located.copies) place(spec, copy);
    account_.weights += std::ssize(located.parts);
    account_.copies += std::ssize(located.copies);
  }
  for (const auto& [name, stored] : stored_) {
    if (placed.contains(name) || scales_.contains(name)) continue;
    if (is_stale_rotary_table(name)) {
      ++account_.left_out["rotary tables, which follow from the config"];
    } else if (!scales_.empty() && is_activation_scale(name)) {
      ++account_.left_out["scales of activations"];
    } else {
      mismatches.extra(name, stored.info->shape);
    }
  }
  mismatches.throw_if_any(folder_);
}

void FolderReader::read_tensor(const FileTensor& tensor, const Box& wanted,
                               const at::Tensor& into) const {
  const Stored& stored = stored_.at(tensor.name);
  if (!stored.quantisation) {
    return copy_overlap(*stored.file, tensor.name, tensor.box, wanted, into);
  }
  const auto view = [&](const std::string& name) { return stored_.at(name).file->view(name); };
  const Quantisation& quantisation = *stored.quantisation;
  const at::Tensor scales = view(quantisation.scales);
  const float global_scale =
      quantisation.global_scale ? view(*quantisation.global_scale).item<float>() : 1;
  const Box& held = tensor.box;
  for (const Box& chunk : row_chunks({intersection(held.rows, wanted.rows), held.columns})) {
    const at::Tensor values = dequantise(quantisation, view(tensor.name), scales, global_scale,
                                         shifted(chunk.rows, -held.rows.begin));
    const Box overlap = intersection(chunk, wanted);
    part_of(into, wanted, overlap).copy_(part_of(values, chunk, overlap));
    stored.file->release_pages();
  }
}

void FolderReader::read(const ParamSpec& spec, const Box& box, const at::Tensor& into) {
  for (const FileTensor& part : located_.at(spec.name).parts) {
    if (intersection(part.box, box).elements() > 0) read_tensor(part, box, into);
  }
}

at::ScalarType FolderReader::dtype_of_tensor(const FileTensor& tensor) const {
  const Stored& stored = stored_.at(tensor.name);
  return stored.quantisation ? dequantised_dtype_ : stored.info->dtype;
}

at::ScalarType FolderReader::dtype(const ParamSpec& spec) const {
  const std::vector<FileTensor>& parts = located_.at(spec.name).parts;
  at::ScalarType widest = dtype_of_tensor(parts.front());
  for (const FileTensor& part : parts) widest = at::promoteTypes(widest, dtype_of_tensor(part));
  return widest;
}

at::ScalarType FolderReader::exact_dtype(const ParamSpec& spec) const {
  const auto is_quantised = [&](const FileTensor& part) {
    return stored_.at(part.name).quantisation.has_value();
  };
  return std::ranges::any_of(located_.at(spec.name).parts, is_quantised) ? at::kFloat : dtype(spec);
}

void FolderReader::require_equal_copies(const ParamSpec& spec) {
  const Located& located = located_.at(spec.name);
  for (const FileTensor& copy : located.copies) {
    for (const Box& chunk : row_chunks(spec.whole())) {
      const at::Tensor pair =
          at::empty({2, chunk.rows.size(), chunk.columns.size()}, master_dtype(spec));
      read(spec, chunk, pair[0]);
      read_tensor(copy, chunk, pair[1]);
      if (at::equal(pair[0], pair[1])) continue;
      throw InputError(
          "in {}, '{}' differs from '{}', but the model keeps one tensor for both; if they were "
          "trained apart, untie them (for a head: `model.config.tie_word_embeddings=false`)",
          folder_.string(), copy.name, located.parts.front().name);
    }
  }
}

}  // namespace lockstep
