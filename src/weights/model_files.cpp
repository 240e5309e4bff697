#include "weights/model_files.h"

#include "weights/initialise.h"
#include "weights/stored_weights.h"

namespace lockstep {

at::ScalarType ModelFiles::dtype(const ParamSpec& spec) const {
  const auto found = dtypes.find(spec.name);
  return found != dtypes.end() ? found->second : master_dtype(spec);
}

Dtypes check_source(const ModelSource& source, const Declarations& model, const NameMap& names) {
  Dtypes dtypes;
  if (!source.weights) {
    for (const ParamSpec& spec : model.params) dtypes[spec.name] = master_dtype(spec);
    return dtypes;
  }
  const std::unique_ptr<StoredWeights> weights = open_weights(source, model, names);
  for (const ParamSpec& spec : model.params) {
    weights->require_equal_copies(spec);
    dtypes[spec.name] = weights->dtype(spec);
  }
  return dtypes;
}

Carried carried_by(const ModelSource& source, const Declarations& model, const NameMap& names) {
  const bool has_none = source.kind == ModelSource::Kind::folder && names.carried.empty();
  if (!source.weights || has_none) return {};
  return open_weights(source, model, names)->carried();
}

void load_weights(const ModelSource& source, const Plan& plan, const NameMap& names,
                  const ParamStore& store, int64_t seed) {
  if (!source.weights) return initialise(plan, store, seed);
  fill(plan, store, *open_weights(source, plan.model, names));
}

}  // namespace lockstep
