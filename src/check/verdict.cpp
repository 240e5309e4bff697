#include "check/verdict.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <deque>
#include <map>
#include <optional>
#include <tuple>
#include <vector>

namespace lockstep {
namespace {

/// Where calls meet in order: a group's collectives, or the transfers from one member to another.
struct Channel {
  struct Seat {
    size_t trace = 0;
    int member = 0;          ///< Its place in the group.
    std::vector<int> calls;  ///< Those that it has started here.
  };

  std::string group;
  std::vector<Seat> seats;

  const Seat* absent_from(size_t turn) const {
    const auto lags = [&](const Seat& seat) { return seat.calls.size() <= turn; };
    const auto found = std::ranges::find_if(seats, lags);
    return found == seats.end() ? nullptr : &*found;
  }
};

struct Ticket {
  Channel* channel = nullptr;
  size_t turn = 0;
};

struct Player {
  const RankTrace* trace = nullptr;
  size_t next_event = 0;
  std::vector<Ticket> tickets;  ///< By call.

  const Recording& recording() const { return trace->recording; }
  const RecordedCall& call(int number) const { return *recording().calls[number]; }
  bool is_finished() const { return next_event == recording().events.size(); }
};

bool are_partners(const RecordedCall& one, int one_member, const RecordedCall& other,
                  int other_member) {
  if (one.label != other.label || one.payload != other.payload) return false;
  if (!one.is_collective()) return true;
  if (one.kind != other.kind) return false;
  return one.kind != Operation::Kind::all_to_all ||
         (one.input_rows[other_member] == other.output_rows[one_member] &&
          one.output_rows[other_member] == other.input_rows[one_member]);
}

class Referee {
 public:
  explicit Referee(std::span<const RankTrace> traces) {
    for (const RankTrace& trace : traces) {
      player_of_rank_[trace.rank] = players_.size();
      players_.push_back(
          {.trace = &trace, .tickets = std::vector<Ticket>(trace.recording.calls.size())});
    }
  }

  Verdict play() {
    for (bool has_moved = true; has_moved;) {
      has_moved = false;
      for (size_t player = 0; player < players_.size() && !mismatch_; ++player) {
        has_moved |= advance(player);
      }
      if (mismatch_) return {Verdict::Kind::mismatch, *mismatch_};
    }
    const auto stuck = std::ranges::find_if_not(players_, &Player::is_finished);
    if (stuck != players_.end()) {
      return {Verdict::Kind::deadlock, describe_cycle(stuck - players_.begin())};
    }
    if (const auto lone = unanswered_call()) return {Verdict::Kind::mismatch, *lone};
    return {};
  }

 private:
  bool advance(size_t index) {
    Player& player = players_[index];
    const size_t first_event = player.next_event;
    for (; !player.is_finished() && !mismatch_; ++player.next_event) {
      const Recording::Event event = player.recording().events[player.next_event];
      if (event.kind == Recording::Event::Kind::start) {
        arrive(index, event.call);
        continue;
      }
      const Ticket& ticket = player.tickets[event.call];
      if (ticket.channel->absent_from(ticket.turn) != nullptr) break;
    }
    return player.next_event > first_event;
  }

  Channel& channel_for(const Membership& group, const RecordedCall& call) {
    constexpr int kAll = -1;
    std::array ends{kAll, kAll};
    if (call.kind == Operation::Kind::send) ends = {group.rank, call.peer};
    if (call.kind == Operation::Kind::receive) ends = {call.peer, group.rank};
    const auto [entry, is_new] = channels_.try_emplace({group.key, ends});
    Channel& channel = entry->second;
    if (!is_new) return channel;
    channel.group = group.name;
    for (int member = 0; member < std::ssize(group.members); ++member) {
      const auto traced = player_of_rank_.find(group.members[member]);
      const bool takes_part = call.is_collective() || std::ranges::count(ends, member) > 0;
      if (takes_part && traced != player_of_rank_.end()) {
        channel.seats.push_back({traced->second, member});
      }
    }
    return channel;
  }

  void arrive(size_t index, int number) {
    Player& player = players_[index];
    const RecordedCall& call = player.call(number);
    Channel& channel = channel_for(player.recording().groups[call.group], call);
    Channel::Seat& own = *std::ranges::find(channel.seats, index, &Channel::Seat::trace);
    const size_t turn = own.calls.size();
    player.tickets[number] = {&channel, turn};
    for (const Channel::Seat& other : channel.seats) {
      if (other.calls.size() <= turn) continue;
      const RecordedCall& theirs = players_[other.trace].call(other.calls[turn]);
      if (are_partners(call, own.member, theirs, other.member)) continue;
      const bool differ_in_rows = to_string(call) == to_string(theirs);
      mismatch_ =
          fmt::format("on group '{}', {}, but {}{}", channel.group,
                      describe_start(other.trace, other.calls[turn]), describe_start(index, number),
                      differ_in_rows ? ", and they count the rows between them apart" : "");
      break;
    }
    own.calls.push_back(number);
  }

  std::string phase_at(const Player& player, size_t event) const {
    const auto ends_later = [&](const Phase& phase) {
      return std::cmp_less(event, phase.events.end);
    };
    return to_string(*std::ranges::find_if(player.trace->phases, ends_later));
  }

  std::string describe_start(size_t index, int number) const {
    const Player& player = players_[index];
    const auto& events = player.recording().events;
    const auto start = std::ranges::find(events, number, &Recording::Event::call);
    return fmt::format("rank {} makes {} (in {})", player.trace->rank,
                       to_string(player.call(number)), phase_at(player, start - events.begin()));
  }

  /// Follows who waits for whom, until that comes round or reaches a rank that has finished.
  std::string describe_cycle(size_t index) const {
    std::vector<size_t> chain;
    std::vector<std::string> lines;
    while (!players_[index].is_finished() && std::ranges::count(chain, index) == 0) {
      const Player& player = players_[index];
      const int number = player.recording().events[player.next_event].call;
      const auto [channel, turn] = player.tickets[number];
      chain.push_back(std::exchange(index, channel->absent_from(turn)->trace));
      lines.push_back(fmt::format("rank {} waits for rank {} in {} on group '{}' (in {})",
                                  player.trace->rank, players_[index].trace->rank,
                                  to_string(player.call(number)), channel->group,
                                  phase_at(player, player.next_event)));
    }
    if (players_[index].is_finished()) {
      lines.push_back(fmt::format("rank {} has ended its step", players_[index].trace->rank));
    } else {
      lines.erase(lines.begin(), lines.begin() + (std::ranges::find(chain, index) - chain.begin()));
    }
    return fmt::format("{}", fmt::join(lines, "\n"));
  }

  std::optional<std::string> unanswered_call() const {
    for (const auto& [key, channel] : channels_) {
      for (const Channel::Seat& seat : channel.seats) {
        const Channel::Seat* absent =
            seat.calls.empty() ? nullptr : channel.absent_from(seat.calls.size() - 1);
        if (absent == nullptr) continue;
        return fmt::format("on group '{}', {}, which rank {} never answers", channel.group,
                           describe_start(seat.trace, seat.calls[absent->calls.size()]),
                           players_[absent->trace].trace->rank);
      }
    }
    return std::nullopt;
  }

  std::vector<Player> players_;
  std::map<int, size_t> player_of_rank_;
  /// By the group's key, and the sender and the receiver.
  std::map<std::pair<std::string_view, std::array<int, 2>>, Channel> channels_;
  std::optional<std::string> mismatch_;
};

}  // namespace

std::string_view name_of(Verdict::Kind kind) {
  constexpr std::array<std::string_view, 3> kNames{"sound", "mismatch", "deadlock"};
  return kNames.at(static_cast<size_t>(kind));
}

Verdict judge(std::span<const RankTrace> traces) { return Referee(traces).play(); }

}  // namespace lockstep
