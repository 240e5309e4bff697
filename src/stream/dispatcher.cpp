#include "stream/dispatcher.h"

#include <algorithm>
#include <tuple>

#include "base/text.h"

namespace lockstep::stream {
namespace {

std::string label_of(const KnownReplica& known) {
  if (known.name.empty()) return fmt::format("the replica at {}", to_string(known.address));
  return fmt::format("replica {} at {}", known.name, to_string(known.address));
}

bool has_credit(const Replica& replica) { return std::ssize(replica.assigned) < replica.credits; }

int64_t failures_on(const Sample& sample, const std::string& address) {
  const auto found = sample.failures.find(address);
  return found == sample.failures.end() ? 0 : found->second;
}

}  // namespace

SamplePointer Dispatcher::submit(const std::vector<int64_t>& ids, Need need) {
  const std::scoped_lock lock(mutex_);
  auto sample = std::make_shared<Sample>();
  sample->request = {.number = ++last_request_, .ids = ids};
  unassigned_.insert(need == Need::now ? unassigned_.begin() : unassigned_.end(), sample);
  assign();
  return sample;
}

std::optional<HiddenStates> Dispatcher::await(const SamplePointer& sample,
                                              Clock::time_point until) {
  std::unique_lock lock(mutex_);
  changed_.wait_until(lock, until, [&] { return failure_ || sample->states || sample->refusal; });
  if (failure_) std::rethrow_exception(failure_);
  if (sample->refusal) throw Error("{}", *sample->refusal);
  return std::exchange(sample->states, std::nullopt);
}

void Dispatcher::abandon(const SamplePointer& sample) {
  const std::scoped_lock lock(mutex_);
  sample->is_abandoned = true;
  std::erase(unassigned_, sample);
}

bool Dispatcher::is_any_connected() const {
  const std::scoped_lock lock(mutex_);
  return std::ranges::any_of(replicas_, [](const auto& one) { return one.second.credits > 0; });
}

std::string Dispatcher::describe_replicas() const {
  const std::scoped_lock lock(mutex_);
  return replica_lines();
}

Json Dispatcher::report() const {
  const std::scoped_lock lock(mutex_);
  Json each = Json::array();
  int64_t samples = 0;
  int64_t retries = 0;
  for (const auto& [address, replica] : replicas_) {
    samples += replica.samples;
    retries += replica.retries;
    each.push_back({{"address", address},
                    {"route", replica.route},
                    {"samples", replica.samples},
                    {"retries", replica.retries},
                    {"last_failure", replica.last_failure}});
  }
  return {{"samples", samples}, {"bytes", bytes_}, {"retries", retries}, {"replicas", each}};
}

std::vector<Replica*> Dispatcher::set_listed(const std::vector<KnownReplica>& known) {
  const std::scoped_lock lock(mutex_);
  for (auto& [address, replica] : replicas_) replica.is_listed = false;
  std::vector<Replica*> listed;
  for (const KnownReplica& one : known) {
    Replica& replica =
        replicas_.try_emplace(to_string(one.address), one.address, label_of(one)).first->second;
    if (!std::exchange(replica.is_listed, true)) listed.push_back(&replica);
  }
  return listed;
}

bool Dispatcher::is_listed(const Replica& replica) const {
  const std::scoped_lock lock(mutex_);
  return replica.is_listed;
}

void Dispatcher::on_connected(Replica& replica, const Link& link) {
  const std::scoped_lock lock(mutex_);
  const bool was_trouble = std::ranges::any_of(
      replicas_, [](const auto& one) { return !one.second.last_failure.empty(); });
  if (was_trouble) tell(fmt::format("{} has joined", replica.label));
  replica.credits = link.credits();
  replica.route = link.route();
  replica.has_shut_us_out = false;
  assign();
}

std::vector<Request> Dispatcher::take_requests(Replica& replica) {
  const std::scoped_lock lock(mutex_);
  replica.has_work.lower();
  std::vector<Request> requests;
  for (; replica.sent < replica.assigned.size(); ++replica.sent) {
    requests.push_back(replica.assigned[replica.sent]->request);
  }
  return requests;
}

void Dispatcher::on_answer(Replica& replica, Answer answer) {
  const std::scoped_lock lock(mutex_);
  const auto found = std::ranges::find_if(replica.assigned, [&](const SamplePointer& sample) {
    return sample->request.number == answer.request;
  });
  Sample& sample = **found;
  if (auto* states = std::get_if<HiddenStates>(&answer.content)) {
    check_like_earlier_states(replica, *states);
    ++replica.samples;
    bytes_ += static_cast<int64_t>(states->planes.nbytes());
    sample.states = std::move(*states);
  } else {
    sample.refusal = fmt::format("{} refuses a sample: {}", replica.label,
                                 std::get<Refusal>(answer.content).reason);
  }
  replica.assigned.erase(found);
  --replica.sent;
  assign();
  changed_.notify_all();
}

void Dispatcher::on_failure(Replica& replica, const Error& error) {
  const std::scoped_lock lock(mutex_);
  std::erase_if(replica.assigned, [](const SamplePointer& one) { return one->is_abandoned; });
  if (!replica.assigned.empty()) {
    tell(fmt::format("{} failed: {}; retrying {}", replica.label, error.what(),
                     counted(std::ssize(replica.assigned), "sample")));
  } else if (replica.last_failure != error.what()) {
    tell(fmt::format("{} is unavailable: {}", replica.label, error.what()));
  }
  for (const SamplePointer& sample : replica.assigned) {
    ++sample->failures[to_string(replica.address)];
  }
  unassigned_.insert(unassigned_.begin(), replica.assigned.begin(), replica.assigned.end());
  replica.retries += std::ssize(replica.assigned);
  replica.assigned.clear();
  replica.sent = 0;
  replica.credits = 0;
  replica.last_failure = error.what();
  replica.has_shut_us_out = dynamic_cast<const ConnectionRefusal*>(&error) != nullptr;
  assign();

  // One refusal may come from another job, which has taken over a dead replica's port.
  const bool is_hopeless = std::ranges::all_of(replicas_, [](const auto& one) {
    return one.second.has_shut_us_out || (!one.second.is_listed && one.second.credits == 0);
  });
  if (replica.has_shut_us_out && is_hopeless && !failure_) {
    failure_ =
        std::make_exception_ptr(Error("no replica lets this trainer in:{}", replica_lines()));
    changed_.notify_all();
  }
}

void Dispatcher::fail(std::exception_ptr failure) {
  const std::scoped_lock lock(mutex_);
  if (!failure_) failure_ = std::move(failure);
  changed_.notify_all();
}

bool Dispatcher::has_idle_replica_besides(const Replica& replica) const {
  const std::scoped_lock lock(mutex_);
  return std::ranges::any_of(replicas_, [&](const auto& other) {
    return &other.second != &replica && other.second.credits > 0 && other.second.assigned.empty();
  });
}

void Dispatcher::assign() {
  for (auto sample = unassigned_.begin(); sample != unassigned_.end();) {
    Replica* replica = choose_for(**sample);
    if (replica == nullptr) {
      ++sample;
      continue;
    }
    replica->assigned.push_back(*sample);
    replica->last_turn = ++turns_;
    replica->has_work.raise();
    sample = unassigned_.erase(sample);
  }
}

/// A sample waits for a replica that has failed it least often. Among those, it goes to the one
/// with the least to do, and then to the one whose turn it is.
Replica* Dispatcher::choose_for(const Sample& sample) {
  Replica* best = nullptr;
  std::tuple<int64_t, bool, size_t, uint64_t> best_order;
  for (auto& [address, replica] : replicas_) {
    const std::tuple order(failures_on(sample, address), !has_credit(replica),
                           replica.assigned.size(), replica.last_turn);
    if (replica.credits == 0 || (best != nullptr && order >= best_order)) continue;
    best = &replica;
    best_order = order;
  }
  return best != nullptr && has_credit(*best) ? best : nullptr;
}

/// Otherwise a loss would depend on which replica happened to answer.
void Dispatcher::check_like_earlier_states(const Replica& replica, const HiddenStates& states) {
  const std::string form =
      fmt::format("{} states from {} the final norm",
                  states.planes.scalar_type() == at::kFloat ? "fp32" : "bf16",
                  states.final_state == FinalState::after_norm ? "after" : "before");
  if (first_form_.empty()) first_form_ = form;
  if (form != first_form_) {
    throw WrongStates("{} sends {}, but earlier ones were {}; give all replicas the same recipe",
                      replica.label, form, first_form_);
  }
}

std::string Dispatcher::replica_lines() const {
  std::string lines;
  for (const auto& [address, replica] : replicas_) {
    std::string state = replica.last_failure;
    if (replica.credits > 0) {
      state = state.empty() ? "it is alive, but has not finished the sample"
                            : fmt::format("it is connected again; its last failure: {}", state);
    }
    lines += fmt::format("\n  {}: {}", replica.label, state.empty() ? "no answer yet" : state);
  }
  return lines;
}

}  // namespace lockstep::stream
