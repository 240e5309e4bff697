#pragma once

#include <compare>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "recipe/recipe.h"

namespace lockstep {

struct PipelineOptions {
  int stages = 1;
  int chunks = 1;
  PipelineSchedule schedule = PipelineSchedule::one_f_one_b;
  bool overlap_transfers = true;
  /// Interleaves a forward with a backward pass, so that each computes while the other's experts'
  /// tokens travel.
  bool pair_passes = false;
};

enum class Purpose : uint8_t { training, evaluation };
enum class Direction : uint8_t { forward, backward };

/// One micro-batch going through one chunk of a stage, in one direction.
struct Pass {
  Direction direction = Direction::forward;
  int chunk = 0;
  int micro_batch = 0;

  auto operator<=>(const Pass&) const = default;
};

/// "forward chunk 1 micro-batch 3"
std::string to_string(const Pass& pass);

struct StagePass {
  int stage = 0;
  Pass pass;

  auto operator<=>(const StagePass&) const = default;
};

/// The pass on another stage whose output this one needs, if any.
std::optional<StagePass> producer_of(const PipelineOptions& options, const StagePass& consumer);

/// One pass, or a pair, on a clock by which a forward pass takes 1 and a backward pass 2.
struct Slot {
  std::vector<Pass> passes;
  int64_t start = 0;
  int64_t end = 0;
};

/// For each stage its slots in order. No slot starts before the passes that it needs have ended.
using Timeline = std::vector<std::vector<Slot>>;

/// Works for any number of micro-batches. Evaluation has only forward passes.
Timeline make_timeline(const PipelineOptions& options, int micro_batches, Purpose purpose);

}  // namespace lockstep
