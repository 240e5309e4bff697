#include "plan/declarations.h"

#include <algorithm>
#include <utility>

namespace lockstep {

bool Declarations::borrows_weights() const {
  return std::ranges::find(params, ParamKind::borrowed, &ParamSpec::kind) != params.end();
}

int64_t Declarations::trained_elements() const {
  int64_t total = 0;
  for (const ParamSpec& spec : params) {
    if (spec.kind == ParamKind::trained) total += spec.elements();
  }
  return total;
}

Scope::Scope(Declarations& declarations, UnitSpec unit)
    : declarations_(&declarations), unit_(declarations.units.size()), prefix_(unit.name) {
  declarations.units.push_back(std::move(unit));
}

Scope Scope::child(const std::string& name) const {
  Scope inner = *this;
  inner.prefix_ = full_name(name);
  return inner;
}

ParamId Scope::declare(ParamSpec spec) const {
  const auto id = static_cast<ParamId>(declarations_->params.size());
  spec.name = full_name(spec.name);
  declarations_->params.push_back(std::move(spec));
  share(id);
  return id;
}

void Scope::share(ParamId param) const { declarations_->units[unit_].params.push_back(param); }

void Scope::add_rule(BalanceRule rule) const {
  declarations_->balance_rules.push_back(std::move(rule));
}

void Scope::add_rule(LogitClipRule rule) const {
  declarations_->clip_rules.push_back(std::move(rule));
}

}  // namespace lockstep
