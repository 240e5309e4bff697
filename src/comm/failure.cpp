#include "comm/failure.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <string_view>

namespace lockstep {

std::string describe_ranks(std::vector<int> ranks) {
  constexpr size_t kMostRuns = 8;
  std::ranges::sort(ranks);
  std::vector<std::string> runs;
  size_t first = 0;
  while (first < ranks.size() && runs.size() < kMostRuns) {
    size_t last = first;
    while (last + 1 < ranks.size() && ranks[last + 1] == ranks[last] + 1) ++last;
    runs.push_back(last == first ? fmt::to_string(ranks[first])
                                 : fmt::format("{}-{}", ranks[first], ranks[last]));
    first = last + 1;
  }
  const std::string rest =
      first < ranks.size() ? fmt::format(" and {} more", ranks.size() - first) : "";
  return fmt::format("{} {}{}", ranks.size() == 1 ? "rank" : "ranks", fmt::join(runs, ", "), rest);
}

std::string first_line(const std::exception& error) {
  const std::string_view message = error.what();
  return std::string(message.substr(0, message.find('\n')));
}

}  // namespace lockstep
