#pragma once

#include <memory>

#include "convert/megatron/staging.h"
#include "convert/model_writer.h"
#include "models/config.h"

namespace lockstep {

/// Writes a run's root for Megatron's --load: a `release` checkpoint, beside the config and the
/// companion files. Throws Error if the layout does not suit the model.
std::unique_ptr<ModelWriter> megatron_writer(const Declarations& model, const ModelConfig& config,
                                             const ModelFiles& files, const MegatronTarget& target);

/// What the two formats write into the iteration's folder. `common` is the entries that are no
/// weights.
struct IterationContent {
  const Staging& staging;
  const Carried& carried;
  pickled::Entries common;
};

void write_dist_iteration(const Path& folder, const IterationContent& content,
                          WeightReader& reader);
void write_legacy_iteration(const Path& folder, const IterationContent& content,
                            WeightReader& reader);

}  // namespace lockstep
