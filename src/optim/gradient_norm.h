#pragma once

#include "parallel/groups.h"
#include "parallel/store.h"

namespace lockstep {

/// The L2 norm of the whole model's finished gradients, with each logical element counted once.
/// All ranks call it together and get the same bits.
double gradient_norm(const ParamStore& store, const Groups& groups);

/// What gradients of a finite `norm` are multiplied by. A `clip_norm` of 0 turns clipping off.
double clip_factor(double norm, double clip_norm);

}  // namespace lockstep
