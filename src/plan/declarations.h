#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "plan/param.h"

namespace lockstep {

/// After each step: bias += rate · sign(mean load − load), from a statistic [experts].
struct BalanceRule {
  std::string statistic;
  ParamId bias = 0;
};

/// After each step, a head whose largest logit z (a statistic [heads]) reached the threshold τ has
/// its rows of each target multiplied by (τ / z)^power.
struct LogitClipRule {
  struct Target {
    ParamId param = 0;
    StridedRows rows;  ///< One run for each head.
    double power = 1;
  };

  std::string statistic;
  std::vector<Target> targets;
};

/// When a unit's forward pass runs in training.
enum class Timing : uint8_t {
  in_order,
  with_backward,  ///< Just before its backward pass, because nothing needs its output sooner.
};

/// A piece of the model that is gathered, recomputed and placed on a stage as a whole.
struct UnitSpec {
  std::string name;
  /// Its number in recipes. A unit without one, or past the last layer, stays with its neighbour.
  std::optional<int64_t> layer;
  Timing timing = Timing::in_order;
  std::vector<ParamId> params;
};

/// A model as plain data. Making it allocates no tensor.
struct Declarations {
  std::vector<ParamSpec> params;
  std::vector<UnitSpec> units;
  int64_t layers = 0;  ///< How many numbered units are dealt to the stages.
  std::vector<BalanceRule> balance_rules;
  std::vector<LogitClipRule> clip_rules;
  /// Of the parameters that the config describes and no unit uses, such as a vision tower's.
  int64_t carried_elements = 0;

  /// The elements of all trained parameters.
  int64_t trained_elements() const;
  bool borrows_weights() const;
};

/// Where a block declares its parameters: under a prefix, in one unit.
class Scope {
 public:
  /// Starts the model's next unit, whose name is the prefix.
  Scope(Declarations& declarations, UnitSpec unit);

  Scope child(const std::string& name) const;
  std::string full_name(const std::string& name) const { return prefix_ + "." + name; }

  /// Adds a parameter, whose name is relative to this scope.
  ParamId declare(ParamSpec spec) const;
  /// Makes this unit a further user of another unit's parameter.
  void share(ParamId param) const;

  void add_rule(BalanceRule rule) const;
  void add_rule(LogitClipRule rule) const;

 private:
  Declarations* declarations_;
  size_t unit_;
  std::string prefix_;
};

}  // namespace lockstep
