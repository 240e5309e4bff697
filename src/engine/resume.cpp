#include "engine/resume.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <string>

#include "base/error.h"
#include "base/text.h"
#include "recipe/resolved.h"

namespace lockstep {
namespace {

/// Keys that say how, where or for how long to train, and not what.
bool leaves_mathematics_alone(const std::string& key) {
  constexpr std::array kPatterns{"output",
                                 "device",
                                 "parallel.*",
                                 "checkpoint.*",
                                 "eval.*",
                                 "profile.*",
                                 "data.eval",
                                 "train.steps",
                                 "train.epochs",
                                 "train.recompute*",
                                 "train.loss_chunks",
                                 "train.micro_batch",
                                 "optimizer.muon.*_gb"};
  return std::ranges::any_of(kPatterns,
                             [&](const char* pattern) { return matches_glob(pattern, key); });
}

void warn_of_changes(const Json& saved, const Json& current, const std::string& key,
                     const Recipe& recipe, Findings& findings) {
  if (saved == current || leaves_mathematics_alone(key)) return;
  if (!saved.is_object() || !current.is_object()) {
    findings.warning("resume-differs", recipe.origin(key),
                     fmt::format("is {}, but the checkpoint was trained with {}; to start afresh "
                                 "instead, choose another output",
                                 current.dump(), saved.dump()));
    return;
  }
  for (const auto& [name, value] : current.items()) {
    const std::string child = key.empty() ? name : fmt::format("{}.{}", key, name);
    warn_of_changes(saved.value(name, Json()), value, child, recipe, findings);
  }
}

}  // namespace

std::optional<Checkpoint> checkpoint_to_resume(const Recipe& recipe, int64_t total_steps,
                                               const Groups& groups, Findings& findings) {
  std::optional<Checkpoint> checkpoint =
      newest_checkpoint(checkpoints_folder(recipe), groups, findings);
  if (!checkpoint && recipe.checkpoint.resume_from) {
    checkpoint = open_verified(*recipe.checkpoint.resume_from, groups);
  }
  if (!checkpoint) return std::nullopt;
  if (checkpoint->progress().step > total_steps) {
    throw Error(
        "{} is at step {}, past this run's last step, {}; raise train.steps, or choose "
        "another output",
        checkpoint->path().string(), checkpoint->progress().step, total_steps);
  }
  warn_of_changes(checkpoint->recipe(), to_json(recipe), "", recipe, findings);
  return checkpoint;
}

}  // namespace lockstep
