#include "engine/output.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/file.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <system_error>

#include "base/text.h"
#include "engine/refusal.h"

namespace lockstep {

void check_output(const Recipe& recipe, Findings& findings) {
  for (const auto& [key, input] :
       {std::pair("model.from", recipe.model.from), std::pair("lora.from", recipe.lora.from),
        std::pair("draft.from", recipe.draft.from)}) {
    std::error_code either_is_absent;
    if (!input || !equivalent(Path(*input), export_folder(recipe), either_is_absent)) continue;
    findings.error(
        "output-replaces-input", recipe.origin(key),
        fmt::format("this run's export would replace {}; choose another output", *input));
  }
}

Descriptor claim_output(const Recipe& recipe, Findings& findings) {
  constexpr mode_t kPermissions = 0666;
  const Path file = recipe.output / ".lock";
  Descriptor lock(open(file.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, kPermissions));
  if (lock.number() >= 0 && flock(lock.number(), LOCK_EX | LOCK_NB) == 0) return lock;
  if (errno == EWOULDBLOCK) {
    throw Refusal("another run is using {}; wait for it, or choose another output",
                  recipe.output.string());
  }
  const std::string cause = std::generic_category().message(errno);
  findings.warning("output-unlocked", recipe.origin("output"),
                   fmt::format("cannot lock {} ({}), so nothing stops a second run from using it",
                               file.string(), cause));
  return lock;
}

void remove_partial_files(const Path& output) {
  constexpr std::array kPatterns{"recipe.yaml.*.partial", "metrics.jsonl.*.partial",
                                 "summary.json.*.partial", ".shared-*"};
  for (const auto& entry : std::filesystem::directory_iterator(output)) {
    const std::string name = entry.path().filename();
    const auto matches = [&](const char* pattern) { return matches_glob(pattern, name); };
    if (entry.is_regular_file() && std::ranges::any_of(kPatterns, matches)) remove(entry.path());
  }
}

}  // namespace lockstep
