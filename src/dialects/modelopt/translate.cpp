#include "dialects/modelopt/translate.h"

namespace lockstep::modelopt {

bool recognises(const Node& /*document*/) { return false; }

Recipe translate(Node /*document*/, const Path& /*file*/,
                 const std::vector<Override>& /*overrides*/, Findings& /*findings*/) {
  return {};
}

}  // namespace lockstep::modelopt
