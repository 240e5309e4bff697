#pragma once

#include <ATen/core/Tensor.h>

#include <map>
#include <optional>
#include <string>

#include "base/files.h"
#include "parallel/store.h"
#include "weights/checkpoint.h"
#include "weights/name_map.h"

namespace lockstep {

/// Writes a Hugging Face or PEFT folder, which appears only when complete and replaces an older
/// one. Collective. It streams from the checkpoint, or else from temporary shards of the store.
void export_model(const Path& folder, const CheckpointContext& context, const ParamStore& store,
                  const std::optional<Path>& checkpoint_of_these_weights);

/// A parameter's tensors as its first spelling names and shapes them, without the copies.
std::map<std::string, at::Tensor> in_file_names(const ParamSpec& spec, const NameMap& names,
                                                const at::Tensor& logical_matrix);

}  // namespace lockstep
