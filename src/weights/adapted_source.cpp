#include "weights/adapted_source.h"

#include <ATen/ATen.h>

#include <algorithm>
#include <map>
#include <string>

#include "base/error.h"
#include "weights/initialise.h"
#include "weights/manifest.h"
#include "weights/stored_weights.h"

namespace lockstep {
namespace {

/// By the name of each factor.
using AdapterOfFactor = std::map<std::string, const AdapterSpec*>;

AdapterOfFactor adapter_of_factors(const AdapterFiles& files) {
  AdapterOfFactor adapters;
  for (const AdapterSpec& adapter : files.adapters) {
    adapters[adapter.a_name()] = &adapter;
    adapters[adapter.b_name()] = &adapter;
  }
  return adapters;
}

/// One matrix of a factor. Several deltas lie side by side along the rank, so B is block-diagonal.
at::Tensor stored_factor(const PeftReader& start, const AdapterSpec& adapter,
                         const ParamSpec& factor, int64_t matrix) {
  const Range rows = shifted(adapter.rows, matrix * adapter.rows.size());
  const at::Tensor values = at::zeros({factor.rows() / factor.stack(), factor.columns()});
  int64_t next = 0;
  for (const LowRankDelta* delta : start.deltas_within(adapter.weight, rows)) {
    if (factor.name == adapter.a_name()) {
      values.narrow(0, next, delta->rank()).copy_(delta->a);
    } else {
      values.narrow(0, delta->rows.begin - rows.begin, delta->rows.size())
          .narrow(1, next, delta->rank())
          .copy_(delta->b)
          .mul_(delta->scale() / adapter.scale());
    }
    next += delta->rank();
  }
  return values;
}

class AdaptedWeights final : public WeightReader {
 public:
  AdaptedWeights(WeightReader& base, const AdapterOfFactor& adapters, const PeftReader* start,
                 int64_t seed)
      : base_(base), adapters_(adapters), start_(start), fresh_(seed) {}

  void read(const ParamSpec& spec, const Box& box, const at::Tensor& into) override {
    if (!adapters_.contains(spec.name)) return base_.read(spec, box, into);
    if (start_ == nullptr) return fresh_.read(spec, box, into);
    const int64_t height = spec.rows() / spec.stack();
    for (int64_t matrix = box.rows.begin / height; matrix * height < box.rows.end; ++matrix) {
      const Box whole{shifted({0, height}, matrix * height), spec.whole().columns};
      const Box wanted = intersection(whole, box);
      const at::Tensor values = stored_factor(*start_, *adapters_.at(spec.name), spec, matrix);
      part_of(into, box, wanted).copy_(part_of(values, whole, wanted));
    }
  }

 private:
  WeightReader& base_;
  const AdapterOfFactor& adapters_;
  const PeftReader* start_;
  InitialWeights fresh_;
};

}  // namespace

bool has_adapters(const ModelSource& source) {
  if (source.kind != ModelSource::Kind::checkpoint) return false;
  return std::ranges::any_of(read_manifest(*source.weights).params, is_factor, &SavedParam::name);
}

Declarations model_in_source(const ModelSource& source, Declarations model) {
  const bool wants_adapters = std::ranges::any_of(model.params, is_factor, &ParamSpec::name);
  if (!has_adapters(source)) {
    std::erase_if(model.params, [](const ParamSpec& spec) { return is_factor(spec.name); });
  } else if (!wants_adapters) {
    throw InputError(
        "{} has adapters, and this recipe has no `lora` section; use that run's, or merge them "
        "into a whole model with `lockstep convert`",
        source.weights->string());
  }
  return model;
}

void load_adapted_weights(const ModelSource& source, const Plan& plan, const ModelFiles& files,
                          const PeftReader* start, const ParamStore& store, int64_t seed) {
  if (!files.adapter || has_adapters(source)) {
    return load_weights(source, plan, files.names, store, seed);
  }
  const AdapterOfFactor adapters = adapter_of_factors(*files.adapter);
  const Declarations stored = model_in_source(source, plan.model);
  std::unique_ptr<WeightReader> base = std::make_unique<InitialWeights>(seed);
  if (source.weights) base = open_weights(source, stored, files.names);
  AdaptedWeights weights(*base, adapters, start, seed);
  fill(plan, store, weights);
}

}  // namespace lockstep
