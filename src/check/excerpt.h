#pragma once

#include <cstddef>
#include <vector>

#include "plan/program.h"

namespace lockstep {

/// A program cut down to the few micro-batches that show everything it does. What an action
/// allocates and sends depends only on its passes' directions and chunks, on whether they are a
/// chunk's first or last, and on the backward pass before it, whose reduction may be in flight.
struct Excerpt {
  Program program;  ///< Its micro-batches are numbered from 0 again.
  int micro_batches = 0;
  /// For each action of the whole program, one of the excerpt that does the same.
  std::vector<size_t> counterparts;
};

Excerpt excerpt_of(const Program& program, Accumulation accumulation);

int count_micro_batches(const Program& program);

}  // namespace lockstep
