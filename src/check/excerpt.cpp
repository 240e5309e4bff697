#include "check/excerpt.h"

#include <algorithm>
#include <compare>
#include <map>
#include <optional>
#include <set>
#include <utility>

namespace lockstep {
namespace {

struct PassKind {
  Direction direction = Direction::forward;
  int chunk = 0;
  bool is_first = false;
  bool is_last = false;

  auto operator<=>(const PassKind&) const = default;
};

/// All that decides what an action does.
struct Circumstances {
  Action::Kind kind = Action::Kind::compute;
  std::vector<PassKind> passes;
  std::optional<PassKind> backward_before;

  auto operator<=>(const Circumstances&) const = default;
};

struct Occurrence {
  Circumstances circumstances;
  std::set<int> micro_batches;  ///< An excerpt with these has the same circumstances.
};

std::vector<Occurrence> occurrences_in(const Program& program, Accumulation accumulation) {
  const int last = count_micro_batches(program) - 1;
  std::vector<Occurrence> occurrences;
  std::optional<Pass> backward_before;
  for (const Action& action : program) {
    Occurrence occurrence{{.kind = action.kind}};
    Circumstances& found = occurrence.circumstances;
    const bool computes = action.kind == Action::Kind::compute;
    for (const Pass& pass : action.passes) {
      const bool reduces = computes && pass.direction == Direction::backward;
      found.passes.push_back({pass.direction, pass.chunk, computes && pass.micro_batch == 0,
                              reduces && pass.micro_batch == last});
      occurrence.micro_batches.insert(pass.micro_batch);
      if (!reduces) continue;
      const std::optional<Pass> before = std::exchange(backward_before, pass);
      if (!before) continue;
      // Even one that leaves nothing in flight is needed: without it an earlier one might.
      occurrence.micro_batches.insert(before->micro_batch);
      if (accumulation == Accumulation::sharded || before->micro_batch == last) {
        found.backward_before = {.chunk = before->chunk, .is_last = before->micro_batch == last};
      }
    }
    occurrences.push_back(std::move(occurrence));
  }
  return occurrences;
}

Program restricted_to(const std::set<int>& kept, const Program& program) {
  Program restricted;
  for (const Action& action : program) {
    Action part{.kind = action.kind};
    for (Pass pass : action.passes) {
      const auto place = kept.find(pass.micro_batch);
      if (place == kept.end()) continue;
      pass.micro_batch = static_cast<int>(std::distance(kept.begin(), place));
      part.passes.push_back(pass);
    }
    if (!part.passes.empty()) restricted.push_back(std::move(part));
  }
  return restricted;
}

std::map<Circumstances, size_t> first_places(const Program& program, Accumulation accumulation) {
  std::map<Circumstances, size_t> places;
  for (size_t index = 0; Occurrence& occurrence : occurrences_in(program, accumulation)) {
    places.try_emplace(std::move(occurrence.circumstances), index++);
  }
  return places;
}

}  // namespace

int count_micro_batches(const Program& program) {
  int count = 0;
  for (const Action& action : program) {
    for (const Pass& pass : action.passes) count = std::max(count, pass.micro_batch + 1);
  }
  return count;
}

Excerpt excerpt_of(const Program& program, Accumulation accumulation) {
  const std::vector<Occurrence> wanted = occurrences_in(program, accumulation);
  std::set<int> kept{0, count_micro_batches(program) - 1};
  const auto cost = [&](const Occurrence* occurrence) {
    return std::ranges::count_if(occurrence->micro_batches,
                                 [&](int micro_batch) { return !kept.contains(micro_batch); });
  };
  while (true) {
    Excerpt excerpt{restricted_to(kept, program), static_cast<int>(kept.size())};
    const std::map<Circumstances, size_t> shown = first_places(excerpt.program, accumulation);
    std::vector<const Occurrence*> missing;
    for (const Occurrence& occurrence : wanted) {
      const auto found = shown.find(occurrence.circumstances);
      if (found == shown.end()) {
        missing.push_back(&occurrence);
      } else {
        excerpt.counterparts.push_back(found->second);
      }
    }
    if (missing.empty()) return excerpt;
    const Occurrence* cheapest = std::ranges::min(missing, {}, cost);
    kept.insert(cheapest->micro_batches.begin(), cheapest->micro_batches.end());
  }
}

}  // namespace lockstep
