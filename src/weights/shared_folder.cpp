#include "weights/shared_folder.h"

#include <filesystem>
#include <random>
#include <string>
#include <thread>
#include <vector>

#include "base/error.h"
#include "comm/failure.h"
#include "parallel/consensus.h"

namespace lockstep {
namespace {

/// Not from the recipe's seed: a file that another run left must not pass for this one's.
std::string fresh_token() {
  std::random_device entropy;
  return fmt::format(".shared-{:08x}{:08x}", entropy(), entropy());
}

bool appears(const Path& file, std::chrono::milliseconds patience) {
  constexpr auto kPause = std::chrono::milliseconds(50);
  const auto deadline = std::chrono::steady_clock::now() + patience;
  std::error_code unseen;
  while (!std::filesystem::exists(file, unseen)) {
    if (std::chrono::steady_clock::now() >= deadline) return false;
    std::this_thread::sleep_for(kPause);
  }
  return true;
}

}  // namespace

void require_shared_folder(const Path& output, const Groups& groups,
                           std::chrono::milliseconds patience) {
  constexpr std::string_view kLabel = "shared folder";
  std::string token;
  if (groups.rank() == 0) {
    token = fresh_token();
    OutputFile(output / token).sync();
  }
  token = broadcast_text(groups, token, kLabel);
  const std::vector<std::string> complaints =
      gather_texts(groups, Axis::world, appears(output / token, patience) ? "" : "unseen", kLabel);
  if (groups.rank() == 0) std::filesystem::remove(output / token);

  std::vector<int> blind;
  for (int rank = 0; rank < std::ssize(complaints); ++rank) {
    if (!complaints[rank].empty()) blind.push_back(rank);
  }
  if (blind.empty()) return;
  throw Error(
      "{} cannot see a file that rank 0 wrote to {}; set `output` to a folder on a file system "
      "that all ranks share",
      describe_ranks(blind), output.string());
}

}  // namespace lockstep
