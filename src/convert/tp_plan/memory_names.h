#pragma once

#include "convert/tp_plan/inputs.h"

namespace lockstep::tp {

/// Plans name transformers' modules, and some families publish their files under other names
/// altogether. If the config is of such a family, this gives the tensors the names and shapes that
/// they have in memory. Any other model stays as it is.
ModelShapes with_memory_names(ModelShapes model);

}  // namespace lockstep::tp
