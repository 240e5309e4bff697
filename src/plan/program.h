#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "plan/timeline.h"

namespace lockstep {

struct Action {
  /// Actions due at the same time happen in this order.
  enum class Kind : uint8_t {
    start_send,     ///< Of the pass's output.
    start_receive,  ///< Of the pass's input.
    finish_receive,
    finish_send,
    compute,
  };

  Kind kind = Kind::compute;
  std::vector<Pass> passes;  ///< One; or, to compute, a forward and a backward pass in turns.
};

/// "start send forward chunk 0 micro-batch 2"
std::string to_string(const Action& action);

/// What one stage does in one step.
using Program = std::vector<Action>;

/// One program for each stage. They cannot deadlock, even though sends are unbuffered: all follow
/// one clock, on which every transfer has started on both sides before either side waits for it.
std::vector<Program> make_programs(const PipelineOptions& options, int micro_batches,
                                   Purpose purpose);

}  // namespace lockstep
