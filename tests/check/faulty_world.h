#pragma once

#include <functional>
#include <memory>
#include <string>
#include <utility>

#include "check/trace.h"
#include "comm/checked.h"

namespace lockstep::testing {

/// Does what a fault makes of one call. `carry_out` makes a call on the real group.
using Fault = std::function<Handle(const Membership& group, const Operation& call,
                                   const std::function<Handle(const Operation&)>& carry_out)>;

class FaultyGroup final : public CheckedGroup {
 public:
  FaultyGroup(Membership membership, std::unique_ptr<Group> real, Fault fault)
      : CheckedGroup(std::move(membership)), real_(std::move(real)), fault_(std::move(fault)) {}

 private:
  Handle start(Operation operation) override {
    return fault_(membership(), operation, [this](const Operation& call) { return make(call); });
  }

  Handle make(const Operation& call) {
    const auto& [kind, label, output, input, reduction, output_rows, input_rows, peer] = call;
    switch (kind) {
      case Operation::Kind::all_reduce: return real_->all_reduce(output, reduction, label);
      case Operation::Kind::all_gather: return real_->all_gather(output, input, label);
      case Operation::Kind::reduce_scatter: return real_->reduce_scatter(output, input, label);
      case Operation::Kind::all_to_all:
        return real_->all_to_all(output, input, output_rows, input_rows, label);
      case Operation::Kind::send: return real_->send(input, peer, label);
      case Operation::Kind::receive: return real_->receive(output, peer, label);
    }
    return {};
  }

  std::unique_ptr<Group> real_;
  Fault fault_;
};

class FaultyWorld final : public CheckedWorld {
 public:
  FaultyWorld(World& real, Fault fault)
      : CheckedWorld(real.rank(), real.size(), real.device()),
        real_(real),
        fault_(std::move(fault)) {}

 private:
  std::unique_ptr<Group> connect(Membership membership) override {
    std::unique_ptr<Group> real = real_.make_group(membership.name, membership.members);
    return std::make_unique<FaultyGroup>(std::move(membership), std::move(real), fault_);
  }

  World& real_;
  Fault fault_;
};

/// Every group gets its own copy of the fault, with any state that it has.
inline Intercept planting(const Fault& fault) {
  return [fault](World& real) { return std::make_unique<FaultyWorld>(real, fault); };
}

}  // namespace lockstep::testing
