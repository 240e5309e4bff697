#pragma once

#include <ATen/core/Tensor.h>

#include <functional>
#include <memory>
#include <vector>

#include "models/draft/target.h"
#include "models/flow.h"
#include "parallel/groups.h"
#include "parallel/store.h"
#include "tasks/dflash/samples.h"

namespace lockstep::dflash {

/// The target's states for some samples laid end to end, on the device.
struct TargetStates {
  at::Tensor tapped;  ///< [tokens, taps × width]
  at::Tensor last;    ///< [tokens, width]
  FinalState final_state = FinalState::after_norm;
};

/// What a trainer rank holds of the target. All its parameters are borrowed.
struct TargetPart {
  Declarations model;  ///< Its units come before the draft's.
  TargetEnds ends;
};

/// What one rank asks for.
struct StateRequest {
  const std::vector<Sample>& samples;
  std::vector<Sample> upcoming;  ///< Those of a later request. Each is named ahead only once.
  const Plan& plan;
  const ParamStore& store;
  const Groups& groups;
};

/// One micro-batch's states, on their way.
class StateReading {
 public:
  virtual ~StateReading() = default;

  /// Runs one of the units of the source's TargetPart.
  virtual void forward(UnitId /*unit*/, int /*segment*/, Flow& /*flow*/) {}
  /// Once, after those units.
  virtual TargetStates take() = 0;
};

/// Where the target's hidden states come from. Thread ranks share one.
class StateSource {
 public:
  virtual ~StateSource() = default;

  virtual TargetPart target_part() const = 0;
  /// The request's samples must outlive the result.
  virtual std::unique_ptr<StateReading> read(StateRequest request) const = 0;
};

/// Every trainer runs the target.
std::unique_ptr<StateSource> online_states(const DraftTarget& target);

/// How states that were made elsewhere reach the host.
struct StateSupplier {
  std::function<HiddenStates(const Sample&)> fetch;
  std::function<void(const Sample&)> expect = [](const Sample& /*upcoming*/) {};
};

/// Trainers hold only the target's ends. The supplier must outlive the result, and need not work
/// until real samples are read.
std::unique_ptr<StateSource> supplied_states(const DraftTarget& target,
                                             const StateSupplier& supplier);

}  // namespace lockstep::dflash
