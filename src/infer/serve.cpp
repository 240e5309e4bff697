#include "infer/serve.h"

#include <ATen/ATen.h>

#include "base/text.h"
#include "stream/folder.h"

namespace lockstep {
namespace {

/// An idle replica's ranks meet this often, so none waits as long as parallel.timeout_seconds.
constexpr stream::Duration kIdleTurn{250};

}  // namespace

ReplicaRank::ReplicaRank(const Recipe& recipe, const FrozenModel& model, const StateOrigin& origin,
                         World& world)
    : folder_(stream::stream_folder(recipe)),
      capture_layers_(origin.capture_layers),
      device_(world.device()),
      server_(world.rank() == 0
                  ? std::make_unique<stream::StateServer>(stream::server_options(recipe, origin))
                  : nullptr),
      runner_(model, world) {}

int64_t ReplicaRank::serve(const std::string& name, const std::function<bool()>& should_stop,
                           const std::function<void(const std::string&)>& on_ready) {
  // The replica is ready only when all its ranks are.
  if (!agree({}, should_stop())) return 0;
  std::optional<stream::Announcement> announcement;
  if (server_) {
    announcement.emplace(folder_, name, server_->address());
    on_ready(fmt::format("replica {} serves layers [{}] at {}, from a pool of {}", name,
                         fmt::join(capture_layers_, ", "), to_string(server_->address()),
                         as_size(server_->pool_bytes())));
  }
  for (int64_t served = 0;;) {
    const auto order = server_ ? server_->next_order(kIdleTurn) : std::nullopt;
    const auto ids = agree(order ? order->request.ids : std::vector<int64_t>(), should_stop());
    if (!ids) return served;
    if (ids->empty()) continue;
    const HiddenStates states = runner_.capture(*ids, capture_layers_);
    if (order) server_->answer(*order, states.planes);
    ++served;
  }
}

std::optional<std::vector<int64_t>> ReplicaRank::agree(const std::vector<int64_t>& ids,
                                                       bool wants_to_stop) {
  const std::vector<int64_t> head =
      largest_of_all({wants_to_stop ? 1 : 0, std::ssize(ids)}, "the next request");
  if (head[0] != 0) return std::nullopt;
  std::vector<int64_t> padded = ids;
  padded.resize(head[1]);
  return padded.empty() ? padded : largest_of_all(padded, "a request's tokens");
}

std::vector<int64_t> ReplicaRank::largest_of_all(const std::vector<int64_t>& values,
                                                 std::string_view label) {
  const at::Tensor shared = at::tensor(values, at::kLong).to(device_);
  runner_.groups().along(Axis::world).all_reduce(shared, Reduction::max, label).wait();
  const at::Tensor result = shared.cpu();
  const auto* first = result.const_data_ptr<int64_t>();
  return {first, first + result.numel()};
}

}  // namespace lockstep
