#include "tasks/unread_settings.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "base/text.h"
#include "recipe/schema.h"

namespace lockstep {
namespace {

constexpr std::array kKeysForTasks{
    "precision",       "model.from",        "model.config",
    "data.*",          "train.loss_chunks", "train.recompute_modules",
    "moe.balance_*",   "moe.force_balance", "mtp.*",
    "lora.*",          "parallel.tensor",   "parallel.context",
    "parallel.expert", "parallel.plan"};

}  // namespace

void refuse_unread_settings(const AddedTask& task, const Recipe& recipe, Findings& findings) {
  Recipe given = recipe;
  Recipe untouched;
  untouched.model.config = from_json(Json::object(), {});
  const std::vector<Setting> settings = schema_of(given);
  const std::vector<Setting> defaults = schema_of(untouched);
  for (size_t index = 0; index < settings.size(); ++index) {
    const std::string& key = settings[index].key;
    const auto matches = [&](const std::string& glob) { return matches_glob(glob, key); };
    const bool is_unread =
        std::ranges::any_of(kKeysForTasks, matches) && std::ranges::none_of(task.reads, matches);
    if (!is_unread || settings[index].write() == defaults[index].write()) continue;
    findings.error(
        "not-implemented", recipe.origin(key),
        fmt::format("the task {} does not read this; clear it with {}=null", task.name, key));
  }
}

}  // namespace lockstep
