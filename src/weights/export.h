#pragma once

#include <optional>

#include "base/files.h"
#include "parallel/store.h"
#include "weights/checkpoint.h"

namespace lockstep {

/// Writes a Hugging Face or PEFT folder, which appears only when complete and replaces an older
/// one. Collective. It streams from the checkpoint, or else from temporary shards of the store.
/// If the older one holds files that no export has, it is renamed, and rank 0 returns its new path.
std::optional<Path> export_model(const Path& folder, const CheckpointContext& context,
                                 const ParamStore& store,
                                 const std::optional<Path>& checkpoint_of_these_weights);

}  // namespace lockstep
