#include "dialects/primus/translate.h"

namespace lockstep::primus {

bool recognises(const Node& /*document*/) { return false; }

Recipe translate(Node /*document*/, const Path& /*file*/,
                 const std::vector<Override>& /*overrides*/, Findings& /*findings*/) {
  return {};
}

}  // namespace lockstep::primus
