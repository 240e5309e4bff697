#include "check/compare.h"

#include <ATen/ATen.h>
#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "optim/muon_plan.h"

namespace lockstep {
namespace {

double norm_of(const at::Tensor& tensor) { return tensor.to(at::kDouble).norm().item<double>(); }

std::optional<RoutingKey> first_near_tie(const Capture& reference, const Capture& candidate) {
  for (const auto& [key, expected] : reference.routing) {
    const auto found = candidate.routing.find(key);
    if (found != candidate.routing.end() && is_near_tie(expected, found->second)) return key;
  }
  return std::nullopt;
}

class Comparer {
 public:
  Comparer(const Capture& reference, const Capture& candidate, const Declarations& model)
      : reference_(reference), candidate_(candidate), model_(model) {}

  Comparison run(const OptimizerSettings& optimizer) {
    result_.near_tie = first_near_tie(reference_, candidate_);
    const size_t steps = std::min(reference_.steps.size(), candidate_.steps.size());
    const size_t sound_steps = result_.near_tie ? result_.near_tie->step - 1 : steps;
    add_count("number of steps", std::ssize(reference_.steps), std::ssize(candidate_.steps));
    if (sound_steps > 0) {
      compare_losses(0);
      compare_gradients();
    }
    for (const ParamId id : candidate_.drifted) add_tensor("copies of ", id, 1, 0);
    for (const auto& [id, slot] : candidate_.changed_by_resume) {
      add_tensor(fmt::format("resumed {} of ", slot), id, 1, 0);
    }
    for (size_t step = 0; step < sound_steps; ++step) {
      if (step > 0) compare_losses(step);
      compare_norms(step);
    }
    if (!result_.near_tie) {
      compare_weights(optimizer);
      compare_evaluations();
    }
    return std::move(result_);
  }

 private:
  void add(std::string name, double error, double allowed) {
    result_.differences.push_back({std::move(name), std::abs(error), allowed});
  }

  void add_tensor(const std::string& aspect, ParamId id, double error, double allowed) {
    add(aspect + model_.params[id].name, error, allowed);
    result_.differences.back().param = id;
  }

  void add_count(std::string name, int64_t expected, int64_t actual) {
    add(std::move(name), static_cast<double>(actual - expected), 0);
  }

  void compare_losses(size_t index) {
    const StepReport& expected = reference_.steps[index];
    const StepReport& actual = candidate_.steps[index];
    add_count(fmt::format("tokens at step {}", index + 1), expected.counts.tokens,
              actual.counts.tokens);
    for (size_t term = 0; term < expected.losses.size(); ++term) {
      const auto& [name, loss] = expected.losses[term];
      add(fmt::format("{} at step {}", name, index + 1), actual.losses.at(term).second - loss,
          tolerance::kLoss);
    }
  }

  void compare_norms(size_t index) {
    add(fmt::format("grad_norm at step {}", index + 1),
        candidate_.steps[index].grad_norm - reference_.steps[index].grad_norm, tolerance::kLoss);
  }

  // From the head down, as the backward pass goes: the first that differs is nearest to the fault.
  void compare_gradients() {
    const double floor = tolerance::kGradientFloor * reference_.steps.front().grad_norm;
    for (size_t id = model_.params.size(); id-- > 0;) {
      const at::Tensor& expected = reference_.first_gradients[id];
      if (!expected.defined()) continue;
      add_tensor("gradient of ", static_cast<ParamId>(id),
                 norm_of(candidate_.first_gradients[id] - expected),
                 (tolerance::kGradient * norm_of(expected)) + floor);
      ++result_.tensors;
    }
  }

  void compare_weights(const OptimizerSettings& optimizer) {
    for (ParamId id = 0; id < std::ssize(model_.params); ++id) {
      const ParamSpec& spec = model_.params[id];
      if (optimizer.type == OptimizerKind::muon && is_for_muon(spec, optimizer.muon)) {
        const at::Tensor& expected = reference_.first_updates[id];
        add_tensor("first update of ", id, norm_of(candidate_.first_updates[id] - expected),
                   tolerance::kMuonUpdate * norm_of(expected));
        const at::Tensor all_updates = reference_.weights[id] - reference_.initial_weights[id];
        add_tensor("", id, norm_of(candidate_.weights[id] - reference_.weights[id]),
                   tolerance::kMuonUpdate * norm_of(all_updates));
      } else {
        const at::Tensor error = (candidate_.weights[id] - reference_.weights[id]).abs().max();
        add_tensor("", id, error.item<double>(), tolerance::kWeight);
      }
      ++result_.tensors;
    }
  }

  void compare_evaluations() {
    const std::vector<EvalReport>& expected = reference_.evaluations;
    const std::vector<EvalReport>& actual = candidate_.evaluations;
    add_count("number of evaluations", std::ssize(expected), std::ssize(actual));
    for (size_t index = 0; index < std::min(expected.size(), actual.size()); ++index) {
      add_count("eval_samples", expected[index].counts.samples, actual[index].counts.samples);
      add("eval_loss", actual[index].loss - expected[index].loss, tolerance::kLoss);
    }
  }

  const Capture& reference_;
  const Capture& candidate_;
  const Declarations& model_;
  Comparison result_;
};

}  // namespace

double Difference::severity() const {
  if (error == 0) return 0;
  return std::isnan(error) || allowed == 0 ? std::numeric_limits<double>::infinity()
                                           : error / allowed;
}

std::string to_string(const Difference& difference) {
  return fmt::format("{} differs by {:.3g}, where {:.3g} is allowed", difference.name,
                     difference.error, difference.allowed);
}

std::optional<Difference> Comparison::first_failure() const {
  const auto failed = std::ranges::find_if(
      differences, [](const Difference& difference) { return difference.severity() > 1; });
  return failed != differences.end() ? std::optional(*failed) : std::nullopt;
}

std::optional<Difference> Comparison::first_failed_tensor() const {
  const auto failed = std::ranges::find_if(differences, [](const Difference& difference) {
    return difference.param && difference.severity() > 1;
  });
  return failed != differences.end() ? std::optional(*failed) : std::nullopt;
}

Difference Comparison::worst() const {
  return std::ranges::max(differences, {}, &Difference::severity);
}

Comparison compare_runs(const Capture& reference, const Capture& candidate,
                        const Declarations& model, const OptimizerSettings& optimizer) {
  return Comparer(reference, candidate, model).run(optimizer);
}

}  // namespace lockstep
