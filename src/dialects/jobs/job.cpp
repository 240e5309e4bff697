#include "dialects/jobs/job.h"

#include <array>
#include <ranges>

#include "base/text.h"
#include "dialects/jobs/task_keys.h"
#include "recipe/resolved.h"

namespace lockstep::jobs {
namespace {

/// The numbers between the separators, or nothing if a part is no number.
std::vector<int64_t> numbers_in(std::string_view text, char separator) {
  std::vector<int64_t> numbers;
  for (const auto part : std::views::split(text, separator)) {
    const std::string_view digits(part.begin(), part.end());
    const std::optional<uint32_t> number = number_spelt<uint32_t>(digits);
    if (!number) return {};
    numbers.push_back(*number);
  }
  return numbers;
}

/// The settings that `is_set` names, or that differ from those in `usual`.
template <typename Owner>
Json changed_keys(const Owner& owner, const std::vector<Setting>& settings,
                  const std::vector<Setting>& usual) {
  Node tree{.kind = Node::Kind::map};
  for (size_t index = 0; index < settings.size(); ++index) {
    const Json value = settings[index].write();
    const bool is_chosen = owner.is_set(settings[index].key) || value != usual[index].write();
    if (is_chosen && !value.is_null()) tree.put(settings[index].key, from_json(value, {}));
  }
  return to_json(tree);
}

}  // namespace

std::string_view name_of(TaskCommand command) {
  return command_names().at(static_cast<size_t>(command));
}

Findings all_findings(const Job& job) {
  Findings findings = job.findings;
  for (const JobTask& task : job.tasks) {
    if (task.skip) continue;
    findings.add_all(task.findings);
  }
  return findings;
}

Json written_keys(const Recipe& recipe) {
  Recipe copy = recipe;
  Recipe usual;
  usual.model.config = usual.draft.export_rope_scaling = from_json(Json::object(), {});
  return changed_keys(recipe, schema_of(copy), schema_of(usual));
}

Json to_json(const JobTask& task) {
  JobTask copy = task;
  JobTask usual{.command = task.command};
  Json keys{{"run", name_of(task.command)}};
  keys.update(changed_keys(task, schema_of(copy), schema_of(usual)));
  if (task.recipe) keys["recipe"] = written_keys(*task.recipe);
  return keys;
}

Json to_json(const Job& job) {
  Json tasks = Json::object();
  for (const JobTask& task : job.tasks) tasks[task.name] = to_json(task);
  return {{"version", kJobVersion},
          {"name", job.name},
          {"output", job.output.string()},
          {"tasks", std::move(tasks)}};
}

std::optional<int64_t> seconds_in_time_limit(const std::string& limit) {
  constexpr std::array<int64_t, 3> kUnits{3600, 60, 1};
  constexpr int64_t kDay = 86'400;
  const size_t dash = limit.find('-');
  const bool has_days = dash != std::string::npos;
  const std::vector<int64_t> days = numbers_in(has_days ? limit.substr(0, dash) : "0", ':');
  const std::vector<int64_t> parts = numbers_in(limit.substr(has_days ? dash + 1 : 0), ':');
  if (days.size() != 1 || parts.empty() || parts.size() > kUnits.size()) return std::nullopt;
  // Without days, one or two numbers begin with the minutes.
  size_t unit = has_days || parts.size() == kUnits.size() ? 0 : 1;
  int64_t seconds = days.front() * kDay;
  for (const int64_t part : parts) seconds += part * kUnits.at(unit++);
  return seconds;
}

}  // namespace lockstep::jobs
