#pragma once

#include <ATen/core/Tensor.h>

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "comm/group.h"
#include "parallel/exchange.h"

namespace lockstep {

/// The named tensors that pass between units. Gradients flow back through the real-valued ones.
using Bundle = std::map<std::string, at::Tensor>;

/// This rank's part of one loss's numerator: over all ranks and micro-batches the parts add up.
struct Term {
  std::string name;
  at::Tensor sum;  ///< A scalar, detached.
  /// In training, an extra start for the backward pass, with the objective's gradient there.
  at::Tensor root;
  at::Tensor root_gradient;
};

/// Something observed, to be reduced over the step's micro-batches and the stage's ranks.
struct Statistic {
  std::string name;
  at::Tensor value;
  Reduction reduction = Reduction::sum;
};

/// The bundle's tensor that an exchange moves.
constexpr const char* kExchangedRows = "exchanged_rows";

/// What one segment of a unit turns its input into. The unit itself never changes.
struct Flow {
  Bundle bundle;
  std::vector<Term> terms;
  std::vector<Statistic> statistics;
  /// This rank's parts of the task's counters: vectors, detached, that add up as terms do.
  std::map<std::string, at::Tensor> counters;
  /// If set, the unit goes on with its next segment once kExchangedRows has travelled.
  std::optional<Exchange> exchange;

  /// Removes a tensor from the bundle.
  at::Tensor take(const std::string& name) {
    at::Tensor tensor = std::move(bundle.at(name));
    bundle.erase(name);
    return tensor;
  }
};

}  // namespace lockstep
