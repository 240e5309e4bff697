#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "base/files.h"
#include "parallel/store.h"
#include "plan/plan.h"
#include "recipe/node.h"
#include "weights/carried.h"
#include "weights/folder.h"
#include "weights/model_source.h"
#include "weights/name_map.h"
#include "weights/peft_writer.h"

namespace lockstep {

/// By our parameter name.
using Dtypes = std::map<std::string, at::ScalarType>;

/// All but the weights that it takes to write a model's files.
struct ModelFiles {
  Json config;
  NameMap names;
  /// Read at the start of a run, because their folders may be gone by its end.
  Texts companions;
  /// The dtype that each parameter came in. One that is not listed has that of its master copy.
  Dtypes dtypes;
  Carried carried;
  /// If set, a run exports its adapters instead of the model.
  std::optional<AdapterFiles> adapter;
  /// Of the weights in `model.from`, by the part that each covers. Empty where unknown.
  std::map<std::string, std::string> base_digests;

  at::ScalarType dtype(const ParamSpec& spec) const;
};

/// Throws one InputError that lists the missing, extra and misshapen tensors. It reads headers, and
/// of the weights only those that must equal each other. Returns the dtypes that they came in.
Dtypes check_source(const ModelSource& source, const Declarations& model, const NameMap& names);

/// The tensors that are carried along, of a source that has passed that check.
Carried carried_by(const ModelSource& source, const Declarations& model, const NameMap& names);

/// Fills the master copies, reading only this rank's boxes; of a checkpoint it verifies the files
/// that they lie in. Not collective. Call refresh() on the store afterwards.
void load_weights(const ModelSource& source, const Plan& plan, const NameMap& names,
                  const ParamStore& store, int64_t seed);

}  // namespace lockstep
