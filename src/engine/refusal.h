#pragma once

#include "base/error.h"

namespace lockstep {

/// The run will not start, and starting it again would change nothing: exit status 1.
class Refusal : public Error {
 public:
  using Error::Error;
};

}  // namespace lockstep
