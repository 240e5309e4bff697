#include "engine/unit_run.h"

#include <ATen/core/grad_mode.h>

#include <algorithm>
#include <utility>

namespace lockstep {
namespace {

/// Whether the unit and all before it only run another model, so that no gradient reaches it.
bool only_borrows_up_to(const Declarations& model, UnitId last) {
  const auto is_borrowed = [&](ParamId id) { return model.params[id].kind == ParamKind::borrowed; };
  return std::all_of(model.units.begin(), model.units.begin() + last + 1,
                     [&](const UnitSpec& unit) {
                       return !unit.params.empty() && std::ranges::all_of(unit.params, is_borrowed);
                     });
}

}  // namespace

UnitRun::UnitRun(const Plan& plan, UnitId unit, Purpose purpose, const MicroBatch& batch,
                 Tally& tally)
    : unit_(unit), mode_(mode_of(plan, unit, purpose)), batch_(batch), tally_(tally) {}

UnitRun::Mode UnitRun::mode_of(const Plan& plan, UnitId unit, Purpose purpose) {
  if (purpose == Purpose::evaluation || only_borrows_up_to(plan.model, unit))
    return Mode::forward_only;
  if (plan.model.units[unit].timing == Timing::with_backward) return Mode::deferred;
  return plan.placements[unit].is_recomputed ? Mode::recomputed : Mode::taped;
}

bool UnitRun::needs_weights(Direction direction) const {
  return mode_ != (direction == Direction::backward ? Mode::forward_only : Mode::deferred);
}

Resumable UnitRun::forward(Bundle& bundle) {
  if (mode_ == Mode::deferred) {
    input_ = std::exchange(bundle, {});
    co_return;
  }
  if (mode_ == Mode::recomputed) input_ = bundle;
  for (Resumable work = run_segments(bundle, Direction::forward); work.resume();) co_await kPause;
}

Resumable UnitRun::backward(Bundle& gradients) {
  if (mode_ == Mode::forward_only) {
    gradients.clear();
    co_return;
  }
  if (mode_ != Mode::taped) {
    for (Resumable work = run_segments(input_, Direction::backward); work.resume();)
      co_await kPause;
    input_.clear();
  }
  for (; !segments_.empty(); segments_.pop_back()) {
    if (const std::optional<Exchange> exchange = segments_.back().exchange) {
      const Exchange way_back = exchange->reversed(exchange->label + " gradient");
      Handle transfer = way_back.start(gradients.at(kExchangedRows));
      co_await kPause;
      transfer.wait();
    }
    segments_.back().tape.backward(gradients);
  }
}

Resumable UnitRun::run_segments(Bundle& bundle, Direction during) {
  for (int segment = 0;; ++segment) {
    const std::optional<Exchange> exchange = run_segment(segment, bundle, during);
    if (!exchange) co_return;
    Handle transfer = exchange->start(bundle.at(kExchangedRows));
    co_await kPause;
    transfer.wait();
  }
}

std::optional<Exchange> UnitRun::run_segment(int segment, Bundle& bundle, Direction during) {
  const bool is_taped = mode_ == Mode::taped || during == Direction::backward;
  const bool is_repeat = mode_ == Mode::recomputed && during == Direction::backward;
  const at::AutoGradMode gradient_mode(is_taped);

  Flow flow{.bundle = std::move(bundle)};
  if (is_taped) segments_.emplace_back().tape.begin(flow.bundle);
  batch_.forward(unit_, segment, flow);
  if (is_taped) {
    segments_.back().tape.end(flow);
    segments_.back().exchange = flow.exchange;
  }
  if (!is_repeat) tally_.add(flow);
  bundle = std::move(flow.bundle);
  return std::move(flow.exchange);
}

}  // namespace lockstep
