#include "stream/server.h"

#include <sys/socket.h>

#include <algorithm>
#include <cerrno>

#include "stream/folder.h"
#include "stream/payload.h"

namespace lockstep::stream {
namespace {

using namespace std::chrono_literals;

/// One sample being read, one being made, and one to start on.
constexpr int64_t kMostCredits = 3;
constexpr int64_t kPageBytes = 4096;
constexpr Duration kHeartbeatPeriod = 200ms;
constexpr Duration kTimeToSayHello = 10s;
constexpr Duration kTimeToSend = 1s;

int64_t whole_pages(int64_t bytes) { return (bytes + kPageBytes - 1) / kPageBytes * kPageBytes; }

std::optional<std::string> objection_to(const Request& request, int64_t vocabulary) {
  if (request.ids.empty()) return "the request has no tokens";
  const int64_t largest = std::ranges::max(request.ids);
  if (largest < vocabulary) return std::nullopt;
  return fmt::format("the token id {} is beyond the target's vocabulary of {}", largest,
                     vocabulary);
}

}  // namespace

ServerOptions server_options(const Recipe& recipe, StateOrigin origin) {
  // Half, so that the trainers which wait for a dead one's slots do not give up first.
  const Duration lease = Duration(std::chrono::seconds(recipe.stream.timeout_seconds)) / 2;
  return {.origin = std::move(origin),
          .precision = recipe.precision,
          .listen = parse_address(recipe.serve.listen, "serve.listen"),
          .token = job_token(stream_folder(recipe)),
          .slots = recipe.serve.slots,
          .max_tokens = recipe.serve.max_tokens.value_or(recipe.data.seq_length),
          .lease = std::clamp<Duration>(lease, 1s, 60s)};
}

StateServer::StateServer(ServerOptions options)
    : options_(std::move(options)),
      credits_(std::min(options_.slots, kMostCredits)),
      slot_bytes_(
          whole_pages(bytes_of_states(options_.origin, options_.precision, options_.max_tokens))),
      listener_(listen_at(options_.listen)),
      address_{.host = options_.listen.host, .port = local_address(listener_).port},
      ledger_(options_.slots, credits_) {
  const Interface interface = interface_of(listener_);
  if (interface.reach == Interface::Reach::all_networks) address_.host = host_name();
  pool_ = share_memory(interface, pool_bytes());
  thread_ = std::jthread([this](const std::stop_token& stop) { run(stop); });
}

std::optional<Order> StateServer::next_order(Duration most_wait) {
  std::unique_lock lock(mutex_);
  std::optional<Order> order;
  changed_.wait_for(lock, most_wait, [&] {
    if (failure_) std::rethrow_exception(failure_);
    order = ledger_.take();
    return order.has_value();
  });
  return order;
}

void StateServer::answer(const Order& order, const at::Tensor& planes) {
  const std::vector<int64_t> shape{std::ssize(order.request.ids),
                                   std::ssize(options_.origin.capture_layers),
                                   options_.origin.target.width};
  const at::ScalarType type = scalar_type_of(options_.precision);
  if (planes.sizes() != at::IntArrayRef(shape) || planes.scalar_type() != type) {
    throw Error("the states are {} of shape {}, but trainers were promised {} of shape {}",
                c10::toString(planes.scalar_type()), planes.sizes().vec(), c10::toString(type),
                shape);
  }
  const at::Tensor dense = planes.cpu().contiguous();
  const std::span payload(static_cast<const std::byte*>(dense.const_data_ptr()), dense.nbytes());
  const Reply reply{.request = order.request.number,
                    .origin = options_.origin,
                    .precision = options_.precision,
                    .ids_digest = digest_of_ids(order.request.ids),
                    .slot = order.slot,
                    .checksum = copy_payload(payload, pool_->data() + (order.slot * slot_bytes_))};
  const std::scoped_lock lock(mutex_);
  if (!ledger_.lend(order.slot, Clock::now())) return;
  deal_with(order.trainer,
            [&](Trainer& trainer) { trainer.channel.send(reply, Deadline(kTimeToSend)); });
}

void StateServer::run(const std::stop_token& stop) {
  const std::stop_callback wake(stop, [this] { wake_.raise(); });
  try {
    while (!stop.stop_requested()) attend_once();
  } catch (...) {
    const std::scoped_lock lock(mutex_);
    failure_ = std::current_exception();
    changed_.notify_all();
  }
}

void StateServer::attend_once() {
  std::unique_lock lock(mutex_);
  std::vector<uint64_t> ids;
  std::vector<pollfd> watched;
  for (const auto& [id, trainer] : trainers_) {
    ids.push_back(id);
    watched.push_back(trainer.channel.watch());
  }
  watched.push_back(wake_.watch());
  watched.push_back({.fd = is_accepting_ ? listener_.number() : -1, .events = POLLIN});
  const Clock::time_point until = next_round_;
  lock.unlock();
  wait_for_any(watched, until);
  lock.lock();

  for (size_t index = 0; index < ids.size(); ++index) {
    if (watched[index].revents == 0) continue;
    deal_with(ids[index], [&](Trainer& trainer) {
      while (std::optional<Message> message = trainer.channel.receive()) {
        handle(ids[index], trainer, std::move(*message));
      }
    });
  }
  if (watched.back().revents != 0) accept_trainer();
  if (Clock::now() >= next_round_) {
    for (const uint64_t id : ids) deal_with(id, [&](Trainer& trainer) { look_after(id, trainer); });
    next_round_ = Clock::now() + kHeartbeatPeriod;
    is_accepting_ = true;
  }
  changed_.notify_all();
}

void StateServer::accept_trainer() {
  Descriptor socket(accept4(listener_.number(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
  if (socket.number() < 0 && (errno == EAGAIN || errno == ECONNABORTED || errno == EINTR)) return;
  try {
    if (socket.number() < 0) throw Error("{}", system_cause());
    std::string name = to_string(peer_address(socket));
    trainers_.emplace(++last_trainer_, Trainer{.channel = Channel(std::move(socket)),
                                               .name = std::move(name),
                                               .connected_at = Clock::now()});
  } catch (const Error& error) {
    tell(fmt::format("cannot take a connection: {}", error.what()));
    is_accepting_ = false;  // Until the next round: without descriptors it would only spin.
  }
}

void StateServer::deal_with(uint64_t id, const std::function<void(Trainer&)>& action) {
  const auto found = trainers_.find(id);
  if (found == trainers_.end()) return;
  Trainer& trainer = found->second;
  try {
    try {
      action(trainer);
      return;
    } catch (const ProtocolError& error) {
      tell(fmt::format("refused {}: {}", trainer.name, error.what()));
      trainer.channel.send(Refusal{.reason = error.what()}, Deadline(0s));
    }
  } catch (const Error& error) {
    // One that leaves with no request open has simply finished.
    if (ledger_.credits_spent(id) > 0) {
      tell(fmt::format("took back the slots of {}: {}", trainer.name, error.what()));
    }
  }
  ledger_.forget(id);
  trainers_.erase(found);
}

void StateServer::handle(uint64_t id, Trainer& trainer, Message message) {
  if (!trainer.is_trusted) {
    greet(trainer, message);
  } else if (const auto* release = std::get_if<Release>(&message)) {
    if (!ledger_.release(id, release->slot)) {
      throw ProtocolError("slot {} was released, but is not this trainer's", release->slot);
    }
  } else if (auto* request = std::get_if<Request>(&message)) {
    if (const auto objection = objection_to(*request, options_.origin.target.vocabulary)) {
      tell(fmt::format("refused a request of {}: {}", trainer.name, *objection));
      trainer.channel.send(Refusal{.request = request->number, .reason = *objection},
                           Deadline(kTimeToSend));
    } else if (!ledger_.enqueue(id, std::move(*request))) {
      throw ProtocolError("a request came beyond the {} credits", credits_);
    }
  } else {
    throw ProtocolError("a message of kind {} came out of turn", message.index());
  }
}

void StateServer::greet(Trainer& trainer, const Message& message) const {
  const auto* hello = std::get_if<Hello>(&message);
  if (hello == nullptr || !is_same_token(hello->token, options_.token)) {
    throw ProtocolError("the token is not this job's; give both sides one stream.folder, or one {}",
                        kTokenVariable);
  }
  trainer.is_trusted = true;
  trainer.channel.accept_requests_of(options_.max_tokens);
  trainer.channel.send(Welcome{.origin = options_.origin,
                               .max_tokens = options_.max_tokens,
                               .credits = credits_,
                               .slots = options_.slots,
                               .slot_bytes = slot_bytes_,
                               .pool = pool_->description()},
                       Deadline(kTimeToSend));
}

void StateServer::look_after(uint64_t id, Trainer& trainer) const {
  const Clock::time_point now = Clock::now();
  if (!trainer.is_trusted && now > trainer.connected_at + kTimeToSayHello) {
    throw Error("it gave no token");
  }
  if (ledger_.has_had_a_slot_since(id, now - options_.lease)) {
    throw Error("it has not read its states for {}", as_seconds(options_.lease));
  }
  if (ledger_.credits_spent(id) > 0) trainer.channel.send(Heartbeat{}, Deadline(0s));
}

}  // namespace lockstep::stream
