#include "plan/timeline.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "plan/range.h"

namespace lockstep {
namespace {

/// Micro-batches go through all chunks in rounds. A round has at least one for each stage, if there
/// are that many, so that the first stage need not wait for the last between two chunks.
Range round_of(const PipelineOptions& options, int micro_batches, int round) {
  return even_part(micro_batches, std::max(1, micro_batches / options.stages), round);
}

std::vector<Pass> passes_in_order(const PipelineOptions& options, int micro_batches,
                                  Direction direction) {
  std::vector<Pass> passes;
  for (int round = 0; round_of(options, micro_batches, round).begin < micro_batches; ++round) {
    const Range members = round_of(options, micro_batches, round);
    for (int visit = 0; visit < options.chunks; ++visit) {
      const int chunk = direction == Direction::forward ? visit : options.chunks - 1 - visit;
      for (int64_t member = members.begin; member < members.end; ++member) {
        passes.push_back({direction, chunk, static_cast<int>(member)});
      }
    }
  }
  return passes;
}

/// How many forward passes a stage runs before it starts to alternate.
int64_t warmup_passes(const PipelineOptions& options, int micro_batches, int stage) {
  if (options.schedule == PipelineSchedule::gpipe) return int64_t{micro_batches} * options.chunks;
  const int64_t later_stages = options.stages - 1 - stage;
  if (options.chunks == 1 && !options.pair_passes) return later_stages;
  const int64_t earlier_chunks = (options.chunks - 1) * round_of(options, micro_batches, 0).size();
  return (2 * later_stages) + earlier_chunks + (options.pair_passes ? 1 : 0);
}

std::vector<Slot> alternate(const std::vector<Pass>& forwards, const std::vector<Pass>& backwards,
                            size_t warmup, const PipelineOptions& options) {
  std::vector<Slot> slots;
  size_t next_backward = 0;
  for (size_t index = 0; index < forwards.size(); ++index) {
    slots.push_back({{forwards[index]}});
    if (index < warmup || backwards.empty()) continue;
    if (!options.pair_passes) slots.emplace_back();
    slots.back().passes.push_back(backwards[next_backward++]);
  }
  while (next_backward < backwards.size()) slots.push_back({{backwards[next_backward++]}});
  return slots;
}

/// Gives every slot its earliest time.
class Clock {
 public:
  explicit Clock(const PipelineOptions& options) : options_(options) {}

  /// False if the stages would wait for each other for ever.
  bool run(Timeline& timeline) {
    std::vector<size_t> timed(timeline.size());
    size_t waiting = 0;
    for (const std::vector<Slot>& slots : timeline) waiting += slots.size();
    while (waiting > 0) {
      const size_t before = waiting;
      for (int stage = 0; stage < options_.stages; ++stage) {
        std::vector<Slot>& slots = timeline[stage];
        for (size_t& next = timed[stage]; next < slots.size(); ++next, --waiting) {
          if (!try_to_time(stage, slots[next], next == 0 ? 0 : slots[next - 1].end)) break;
        }
      }
      if (waiting == before) return false;
    }
    return true;
  }

 private:
  bool try_to_time(int stage, Slot& slot, int64_t earliest) {
    int64_t duration = 0;
    for (const Pass& pass : slot.passes) {
      duration += pass.direction == Direction::forward ? 1 : 2;
      const StagePass own_forward{stage, {Direction::forward, pass.chunk, pass.micro_batch}};
      if (pass.direction == Direction::backward && !ends_.contains(own_forward)) return false;
      if (const std::optional<StagePass> producer = producer_of(options_, {stage, pass})) {
        const auto produced = ends_.find(*producer);
        if (produced == ends_.end()) return false;
        earliest = std::max(earliest, produced->second);
      }
    }
    slot.start = earliest;
    slot.end = earliest + duration;
    for (const Pass& pass : slot.passes) ends_[{stage, pass}] = slot.end;
    return true;
  }

  PipelineOptions options_;
  std::map<StagePass, int64_t> ends_;
};

}  // namespace

std::string to_string(const Pass& pass) {
  return fmt::format("{} chunk {} micro-batch {}",
                     pass.direction == Direction::forward ? "forward" : "backward", pass.chunk,
                     pass.micro_batch);
}

std::optional<StagePass> producer_of(const PipelineOptions& options, const StagePass& consumer) {
  const Pass& pass = consumer.pass;
  const int own = (pass.chunk * options.stages) + consumer.stage;
  const int other = pass.direction == Direction::forward ? own - 1 : own + 1;
  if (other < 0 || other >= options.stages * options.chunks) return std::nullopt;
  return StagePass{other % options.stages,
                   {pass.direction, other / options.stages, pass.micro_batch}};
}

Timeline make_timeline(const PipelineOptions& options, int micro_batches, Purpose purpose) {
  const std::vector<Pass> forwards = passes_in_order(options, micro_batches, Direction::forward);
  std::vector<Pass> backwards;
  if (purpose == Purpose::training) {
    backwards = passes_in_order(options, micro_batches, Direction::backward);
  }
  // Rounds of unequal size can need a longer warm-up. At its longest it is GPipe, which always
  // runs.
  for (int64_t extra_warmup = 0;; ++extra_warmup) {
    Timeline timeline;
    for (int stage = 0; stage < options.stages; ++stage) {
      const int64_t warmup = warmup_passes(options, micro_batches, stage) + extra_warmup;
      timeline.push_back(alternate(forwards, backwards, warmup, options));
    }
    if (Clock(options).run(timeline)) return timeline;
  }
}

}  // namespace lockstep
