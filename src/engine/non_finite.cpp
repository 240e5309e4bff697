#include "engine/non_finite.h"

#include <ATen/ATen.h>
#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <tuple>
#include <utility>
#include <vector>

#include "comm/failure.h"
#include "engine/first_rank.h"
#include "ops/adamw.h"
#include "parallel/consensus.h"

namespace lockstep {
namespace {

bool is_all_finite(const at::Tensor& tensor) {
  if (!tensor.defined() || !tensor.is_floating_point()) return true;
  return at::isfinite(tensor.detach()).all().item<bool>();
}

}  // namespace

class NonFiniteSearch::WatchedBatch final : public MicroBatch {
 public:
  WatchedBatch(NonFiniteSearch& search, std::unique_ptr<MicroBatch> batch, Range rows)
      : search_(search), batch_(std::move(batch)), rows_(rows) {}

  void forward(UnitId unit, int segment, Flow& flow) const override {
    batch_->forward(unit, segment, flow);
    search_.look_at(unit, flow, rows_);
  }

  Bundle empty_input(UnitId unit) const override { return batch_->empty_input(unit); }

 private:
  NonFiniteSearch& search_;
  std::unique_ptr<MicroBatch> batch_;
  Range rows_;
};

NonFiniteSearch::NonFiniteSearch(const Plan& plan, const ParamStore& store) : plan_(plan) {
  for (const Shard& shard : store.shards()) {
    const std::string& name = plan.param(shard.id).name;
    if (!is_all_finite(shard.value)) note({Phase::weights, shard.id, "the weight " + name, ""});
    if (!shard.grad.defined() || shard.grad.numel() == 0) continue;
    if (!is_all_finite(shard.grad)) {
      note({Phase::backward, -shard.id, "the gradient of " + name, ""});
    } else if (!is_all_finite(ops::sum_of_squares(shard.grad))) {
      note({Phase::backward, -shard.id, "the squared gradient of " + name, ""});
    }
  }
}

std::unique_ptr<MicroBatch> NonFiniteSearch::watch(std::unique_ptr<MicroBatch> batch, Range rows) {
  return std::make_unique<WatchedBatch>(*this, std::move(batch), rows);
}

void NonFiniteSearch::look_at(UnitId unit, const Flow& flow, Range rows) {
  const auto check = [&](const char* kind, const std::string& name, const at::Tensor& tensor) {
    if (is_all_finite(tensor)) return;
    const std::string which = rows.size() == 1
                                  ? fmt::format("row {}", rows.begin)
                                  : fmt::format("rows {}-{}", rows.begin, rows.end - 1);
    note({Phase::forward, unit,
          fmt::format("the {} '{}' of {}", kind, name, plan_.model.units[unit].name),
          fmt::format(", first for the run's {}", which)});
  };
  if (!flow.exchange) {
    for (const auto& [name, tensor] : flow.bundle) check("output", name, tensor);
  }
  for (const Term& term : flow.terms) check("term", term.name, term.sum);
}

void NonFiniteSearch::note(Sighting sighting) {
  if (first_ &&
      std::tie(first_->phase, first_->order) <= std::tie(sighting.phase, sighting.order)) {
    return;
  }
  first_ = std::move(sighting);
}

std::string NonFiniteSearch::conclude(const Groups& groups) const {
  const Json own =
      first_ ? Json::array({first_->phase, first_->order, first_->tensor, first_->detail}) : Json();
  struct Witnesses {
    std::vector<int> ranks;
    std::string detail;
  };
  std::map<std::tuple<int, int, std::string>, Witnesses> sightings;
  for (int rank = 0; const std::string& text :
                     gather_texts(groups, Axis::world, own.dump(), "tensors that are not finite")) {
    if (const Json seen = Json::parse(text); !seen.is_null()) {
      Witnesses& witnesses =
          sightings[{seen[0].get<int>(), seen[1].get<int>(), seen[2].get<std::string>()}];
      if (witnesses.ranks.empty()) witnesses.detail = seen[3].get<std::string>();
      witnesses.ranks.push_back(rank);
    }
    ++rank;
  }
  if (sightings.empty()) return "Every tensor is finite, so a sum of them overflowed";
  const auto& [place, witnesses] = *sightings.begin();
  return fmt::format("The first tensor that is not finite is {} on {}{}",
                     std::get<std::string>(place), describe_ranks(witnesses.ranks),
                     witnesses.detail);
}

void require_finite_weights(const Plan& plan, const Groups& groups, const ParamStore& store,
                            int64_t step) {
  // A sum needs no temporary, and is rarely wrong.
  const bool has_fault = std::ranges::any_of(store.shards(), [&](const Shard& shard) {
    return plan.param(shard.id).kind == ParamKind::trained && shard.value.defined() &&
           !is_all_finite(shard.value.sum()) && !is_all_finite(shard.value);
  });
  if (!holds_on_any_rank(groups, has_fault, "finite weights")) return;
  const std::string first = NonFiniteSearch(plan, store).conclude(groups);
  fail_together(groups,
                Error("after step {} a weight is not finite, and nothing was saved from it. {}. "
                      "Lower optimizer.lr, or check the initial weights",
                      step, first));
}

}  // namespace lockstep
