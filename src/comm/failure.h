#pragma once

#include <exception>
#include <string>
#include <vector>

#include "base/error.h"

namespace lockstep {

/// This rank cannot go on because another one failed, died or stalled.
class PeerFailure : public Error {
 public:
  using Error::Error;
};

/// "rank 3" or "ranks 0-2, 5". A long list is cut short.
std::string describe_ranks(std::vector<int> ranks);

/// An exception's message without the stack trace that LibTorch appends.
std::string first_line(const std::exception& error);

}  // namespace lockstep
