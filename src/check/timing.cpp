#include "check/timing.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <optional>

namespace lockstep {
namespace {

struct Link {
  Axis axis = Axis::world;
  double bytes_per_second = 0;
};

Link link_of(const Membership& group, const Hardware& hardware) {
  const auto [lowest, highest] = std::ranges::minmax(group.members);
  const bool is_in_one_node = lowest / hardware.node_size == highest / hardware.node_size;
  return {axis_of_group(group.name),
          1e9 * (is_in_one_node ? hardware.node_gb_per_s : hardware.network_gb_per_s)};
}

bool runs_in_background(Axis axis, const Phase& phase) {
  if (!phase.action) return false;
  switch (axis) {
    case Axis::shard:
    case Axis::replica:
    case Axis::expert_shard:
    case Axis::expert_replica: return true;
    case Axis::expert: return phase.action->passes.size() > 1;
    default: return false;
  }
}

class StepClock {
 public:
  StepClock(std::span<const RankTrace> stages, const PipelineOptions& pipeline,
            const Hardware& hardware)
      : pipeline_(pipeline) {
    for (const RankTrace& trace : stages) stages_.push_back({&trace, costs_of(trace, hardware)});
    timing_.stages.resize(stages.size());
  }

  StepTiming run() {
    for (bool has_moved = true; has_moved;) {
      has_moved = false;
      for (int stage = 0; stage < pipeline_.stages; ++stage) {
        while (try_next_phase(stage)) has_moved = true;
      }
    }
    return std::move(timing_);
  }

 private:
  struct Stage {
    const RankTrace* trace;
    std::vector<PhaseCost> costs;
    size_t next = 0;
    double now = 0;
  };

  /// Unset while some input has not been sent.
  std::optional<double> earliest_start(int stage, const Action& action) const {
    double start = stages_[stage].now;
    for (const Pass& pass : action.passes) {
      const std::optional<StagePass> producer = producer_of(pipeline_, {stage, pass});
      if (!producer) continue;
      const auto arrival = arrivals_.find(*producer);
      if (arrival == arrivals_.end()) return std::nullopt;
      start = std::max(start, arrival->second);
    }
    return start;
  }

  bool try_next_phase(int index) {
    Stage& stage = stages_[index];
    if (stage.next == stage.costs.size()) return false;
    const std::optional<Action>& action = stage.trace->phases[stage.next].action;
    const double seconds = stage.costs[stage.next].seconds();
    if (!action) {
      stage.now += seconds;
    } else if (action->kind == Action::Kind::start_send) {
      arrivals_[{index, action->passes.front()}] = stage.now + seconds;
      if (!pipeline_.overlap_transfers) stage.now += seconds;
    } else if (action->kind == Action::Kind::compute) {
      const std::optional<double> start = earliest_start(index, *action);
      if (!start) return false;
      stage.now = *start + seconds;
      timing_.stages[index].push_back({action->passes, *start, stage.now});
      timing_.passes_end = std::max(timing_.passes_end, stage.now);
    }
    timing_.end = std::max(timing_.end, stage.now);
    ++stage.next;
    return true;
  }

  PipelineOptions pipeline_;
  std::vector<Stage> stages_;
  std::map<StagePass, double> arrivals_;  ///< Of a pass's output at the next stage.
  StepTiming timing_;
};

}  // namespace

std::string describe_cost_model(const Hardware& hardware) {
  return fmt::format(
      "A rank computes at {} TFLOP/s, and sends at {} GB/s within a node of {} and {} GB/s beyond "
      "it, with {} µs a call. A pass takes its arithmetic plus its tensor, context and expert "
      "transfers; or, if that is longer, its transfers of weights and gradients. Paired passes "
      "hide their expert transfers too. Passes wait for their inputs, and the update follows.",
      hardware.tflops, hardware.node_gb_per_s, hardware.node_size, hardware.network_gb_per_s,
      hardware.latency_microseconds);
}

std::vector<PhaseCost> costs_of(const RankTrace& trace, const Hardware& hardware) {
  const Recording& recording = trace.recording;
  std::vector<Link> links;
  links.reserve(recording.groups.size());
  for (const Membership& group : recording.groups) links.push_back(link_of(group, hardware));

  std::vector<PhaseCost> costs;
  for (const Phase& phase : trace.phases) {
    PhaseCost cost{.arithmetic = phase.flops / (hardware.tflops * 1e12)};
    for (int64_t index = phase.events.begin; index < phase.events.end; ++index) {
      const Recording::Event event = recording.events[index];
      if (event.kind != Recording::Event::Kind::start) continue;
      const RecordedCall& call = *recording.calls[event.call];
      const Link& link = links[call.group];
      double& total = runs_in_background(link.axis, phase) ? cost.background : cost.blocking;
      total += (hardware.latency_microseconds / 1e6) + (call.bytes_sent / link.bytes_per_second);
    }
    costs.push_back(cost);
  }
  return costs;
}

double StepTiming::idle_share() const {
  double busy = 0;
  for (const std::vector<TimedPasses>& stage : stages) {
    for (const TimedPasses& slot : stage) busy += slot.end - slot.start;
  }
  return std::max(0.0, 1 - (busy / (passes_end * static_cast<double>(stages.size()))));
}

StepTiming time_step(std::span<const RankTrace> stages, const PipelineOptions& pipeline,
                     const Hardware& hardware) {
  return StepClock(stages, pipeline, hardware).run();
}

double bubble_of(const PipelineOptions& pipeline, int micro_batches) {
  int64_t busy = 0;
  int64_t end = 0;
  for (const std::vector<Slot>& stage : make_timeline(pipeline, micro_batches, Purpose::training)) {
    for (const Slot& slot : stage) busy += slot.end - slot.start;
    end = std::max(end, stage.back().end);
  }
  return 1 - (static_cast<double>(busy) / static_cast<double>(end * pipeline.stages));
}

}  // namespace lockstep
