#include "stream/client.h"

#include "base/error.h"

namespace lockstep {

class StateClient::Session {};

StateClient::StateClient(const Recipe& /*recipe*/, StateOrigin /*expected*/) {}

StateClient::~StateClient() = default;

void StateClient::prefetch(const std::vector<int64_t>& /*ids*/) {}

HiddenStates StateClient::fetch(const std::vector<int64_t>& /*ids*/) {
  throw Error("this build cannot stream hidden states; use draft.states=online or offline");
}

Json StateClient::report() const { return Json::object(); }

}  // namespace lockstep
