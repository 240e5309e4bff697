#include "models/blocks/block.h"

#include <algorithm>
#include <iterator>
#include <memory>

#include "plan/recompute.h"

namespace lockstep {

Site Site::child(const std::string& name) const {
  Site inner = *this;
  inner.scope = scope.child(name);
  return inner;
}

Site Site::frozen() const {
  Site same = *this;
  same.kind = ParamKind::frozen;
  return same;
}

ops::Activation Site::activation_of(std::initializer_list<Module> modules) const {
  const auto is_selected = [&](Module module) {
    return layer && recomputes_module(recipe, *layer, module);
  };
  return std::ranges::any_of(modules, is_selected) ? ops::Activation::recomputed
                                                   : ops::Activation::kept;
}

at::Tensor run_module(ops::Activation activation, const at::Tensor& x, Flow& flow,
                      const ModuleFunction& module) {
  if (activation == ops::Activation::kept) return module(x, flow.statistics);
  const auto statistics = std::make_shared<std::vector<Statistic>>();
  const ops::Tensors outputs =
      ops::recomputed({x}, [module, statistics](const ops::Tensors& inputs) {
        return ops::Tensors{module(inputs.front(), *statistics)};
      });
  std::ranges::move(*statistics, std::back_inserter(flow.statistics));
  return outputs.front();
}

}  // namespace lockstep
