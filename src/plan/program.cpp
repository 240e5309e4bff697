#include "plan/program.h"

#include <algorithm>
#include <array>
#include <map>
#include <tuple>

namespace lockstep {
namespace {

struct TimedAction {
  int64_t time = 0;
  Action action;
};

struct TransferTimes {
  int64_t start_receive;
  int64_t start_send;
  int64_t finish_receive;
  int64_t finish_send;
};

TransferTimes time_transfer(const PipelineOptions& options, const Slot& producer,
                            const Slot& consumer) {
  if (!options.overlap_transfers) return {producer.end, producer.end, producer.end, producer.end};
  // The receiver is ready before the data is, and the sender looks back only once it was used.
  return {.start_receive = producer.start,
          .start_send = producer.end,
          .finish_receive = consumer.start,
          .finish_send = consumer.start + 1};
}

std::map<StagePass, const Slot*> index_slots(const Timeline& timeline) {
  std::map<StagePass, const Slot*> slots;
  for (size_t stage = 0; stage < timeline.size(); ++stage) {
    for (const Slot& slot : timeline[stage]) {
      for (const Pass& pass : slot.passes) slots[{static_cast<int>(stage), pass}] = &slot;
    }
  }
  return slots;
}

Program in_order_of_time(std::vector<TimedAction> actions) {
  std::ranges::stable_sort(actions, {}, [](const TimedAction& timed) {
    return std::tuple(timed.time, timed.action.kind);
  });
  Program program;
  for (TimedAction& timed : actions) program.push_back(std::move(timed.action));
  return program;
}

}  // namespace

std::string to_string(const Action& action) {
  constexpr std::array<std::string_view, 5> kVerbs{"start send ", "start receive ",
                                                   "finish receive ", "finish send ", ""};
  std::string text(kVerbs.at(static_cast<size_t>(action.kind)));
  text += to_string(action.passes.front());
  if (action.passes.size() > 1) text += " with " + to_string(action.passes.back());
  return text;
}

std::vector<Program> make_programs(const PipelineOptions& options, int micro_batches,
                                   Purpose purpose) {
  using Kind = Action::Kind;
  const Timeline timeline = make_timeline(options, micro_batches, purpose);
  const std::map<StagePass, const Slot*> slots = index_slots(timeline);

  std::vector<std::vector<TimedAction>> actions(options.stages);
  for (const auto& [consumer, slot] : slots) {
    std::vector<TimedAction>& receiver = actions[consumer.stage];
    if (consumer.pass == slot->passes.front()) {
      receiver.push_back({slot->start, {Kind::compute, slot->passes}});
    }
    const std::optional<StagePass> producer = producer_of(options, consumer);
    if (!producer) continue;
    const TransferTimes times = time_transfer(options, *slots.at(*producer), *slot);
    std::vector<TimedAction>& sender = actions[producer->stage];
    receiver.push_back({times.start_receive, {Kind::start_receive, {consumer.pass}}});
    receiver.push_back({times.finish_receive, {Kind::finish_receive, {consumer.pass}}});
    sender.push_back({times.start_send, {Kind::start_send, {producer->pass}}});
    sender.push_back({times.finish_send, {Kind::finish_send, {producer->pass}}});
  }

  std::vector<Program> programs;
  programs.reserve(actions.size());
  for (std::vector<TimedAction>& timed : actions) {
    programs.push_back(in_order_of_time(std::move(timed)));
  }
  return programs;
}

}  // namespace lockstep
