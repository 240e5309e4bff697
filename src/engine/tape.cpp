#include "engine/tape.h"

#include <ATen/ATen.h>

#include <string>
#include <utility>
#include <vector>

#include "ops/autograd.h"

namespace lockstep {
namespace {

std::vector<std::string> real_valued_names(const Bundle& bundle) {
  std::vector<std::string> names;
  for (const auto& [name, tensor] : bundle) {
    if (tensor.is_floating_point()) names.push_back(name);
  }
  return names;
}

}  // namespace

void Tape::begin(Bundle& bundle) {
  const std::vector<std::string> names = real_valued_names(bundle);
  if (names.empty()) return;
  const auto aliases = [&] {
    ops::Tensors tensors;
    for (const std::string& name : names) tensors.push_back(bundle[name].detach());
    return tensors;
  };
  const auto keep_gradients = [names, kept = input_gradients_](const ops::Tensors& gradients) {
    for (size_t index = 0; index < names.size(); ++index) (*kept)[names[index]] = gradients[index];
    return ops::Tensors{};
  };
  const ops::Tensors inputs = ops::differentiable(ops::Tensors{}, aliases, keep_gradients);
  for (size_t index = 0; index < names.size(); ++index) bundle[names[index]] = inputs[index];
}

void Tape::end(Flow& flow) {
  const std::vector<std::string> names = real_valued_names(flow.bundle);
  ops::Tensors roots;
  ops::Tensors term_gradients;
  for (const Term& term : flow.terms) {
    roots.push_back(term.root);
    term_gradients.push_back(term.root_gradient);
  }
  for (const std::string& name : names) {
    roots.push_back(std::exchange(flow.bundle[name], flow.bundle[name].detach()));
  }
  const auto nothing = [&] { return ops::Tensors{at::empty({0}, roots.front().options())}; };
  const auto give_gradients = [names, term_gradients,
                               given = output_gradients_](const ops::Tensors& /*of_nothing*/) {
    ops::Tensors gradients = term_gradients;
    for (const std::string& name : names) gradients.push_back(std::move(given->at(name)));
    return gradients;
  };
  end_ = ops::differentiable(roots, nothing, give_gradients).front();
}

void Tape::backward(Bundle& gradients) {
  *output_gradients_ = std::move(gradients);
  ops::run_backward({end_}, {end_.detach()});
  gradients = std::move(*input_gradients_);
}

}  // namespace lockstep
