#include "engine/output.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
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
  const Path file = recipe.output / ".lock";
  Claim claim = try_to_lock(file);
  if (claim.is_held_elsewhere) {
    throw Refusal("another run is using {}; wait for it, or choose another output",
                  recipe.output.string());
  }
  if (!claim.why_unlocked.empty()) {
    findings.warning("output-unlocked", recipe.origin("output"),
                     fmt::format("cannot lock {} ({}), so nothing stops a second run from using it",
                                 file.string(), claim.why_unlocked));
  }
  return std::move(claim.descriptor);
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
