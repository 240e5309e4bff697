#include "launch/job_record.h"

#include <fmt/ranges.h>

#include <array>
#include <deque>
#include <fstream>
#include <limits>

#include "base/checksum.h"
#include "base/error.h"
#include "base/json_text.h"
#include "engine/output.h"
#include "formats/indexed_tokens.h"
#include "launch/job_paths.h"
#include "launch/job_steps.h"
#include "recipe/sources.h"

namespace lockstep::jobs {
namespace {

namespace fs = std::filesystem;

constexpr int kRecordVersion = 1;

Path record_file(const Job& job, const JobTask& task) {
  return launch_folder(job) / (task.name + ".finished");
}

uint64_t stamp_of_file(const Path& path) {
  std::error_code absent;
  if (!is_regular_file(path, absent)) return 0;
  return checksum(fmt::format("{} {} {}", path.filename().string(), file_size(path, absent),
                              last_write_time(path, absent).time_since_epoch().count()));
}

/// Changes with the size or the time of the file, of any that the pattern matches, or of any file
/// directly in the folder.
uint64_t stamp_of(const Path& path) {
  uint64_t stamp = stamp_of_file(path) + stamp_of_file(idx_file(path));
  if (is_pattern(path)) {
    for (const Path& match : paths_named_by(path)) stamp += stamp_of_file(match);
  }
  std::error_code no_folder;
  for (const fs::directory_entry& entry : fs::directory_iterator(path, no_folder)) {
    stamp += stamp_of_file(entry.path());
  }
  return stamp;
}

std::string record_of(const JobTask& task) {
  Json settings = to_json(task);
  for (const char* key :
       {"allow_to_fail", "slurm", "replicas", "ready_seconds", "restarts", "accept_changes",
        "export_link", "max_loss", "min_accuracy", "final_steps"}) {
    settings.erase(key);
  }
  std::string state = json_text(settings);
  for (const TaskInput& input : inputs_of(task)) state += fmt::format(" {}", stamp_of(input.path));
  for (const TaskOutput& made : outputs_of(task)) state += fmt::format(" {}", stamp_of(made.path));
  return fmt::format("{} {}\n", kRecordVersion, as_hex(checksum(state)));
}

void link_export(const JobTask& task) {
  const Path target = export_folder(*task.recipe);
  if (is_same_path(*task.training.export_link, target)) return;
  const Path link = (absolute(Path(*task.training.export_link)) / "").parent_path();
  create_directories(link.parent_path());
  if (is_symlink(link)) remove(link);
  create_directory_symlink(relative(target, link.parent_path()), link);
}

/// The means over the last steps. A value that is not finite makes its mean so too.
Json final_metrics(const JobTask& task) {
  const Path file = task.recipe->output / kMetricsFile;
  std::ifstream lines(file);
  std::deque<Json> last;
  for (std::string text; std::getline(lines, text);) {
    Json line = Json::parse(text, nullptr, /*allow_exceptions=*/false);
    if (!line.is_object()) throw Error("{} has a line that is no step's metrics", file.string());
    if (line.contains("loss")) last.push_back(std::move(line));
    if (std::ssize(last) > task.training.final_steps) last.pop_front();
  }
  Json means{{"final_steps", last.size()}};
  for (const char* name : {"loss", "accuracy"}) {
    if (last.empty() || !last.back().contains(name)) continue;
    double sum = 0;
    for (const Json& line : last) {
      const Json value = line.value(name, Json());
      sum += value.is_number() ? value.get<double>() : std::numeric_limits<double>::quiet_NaN();
    }
    means[name] = sum / static_cast<double>(last.size());
  }
  return means;
}

Json generation_result(const Job& job, const JobTask& task) {
  const Path file = *main_step(job, task).result;
  Json result = Json::parse(read_json_text(file), nullptr, /*allow_exceptions=*/false);
  if (!result.is_object()) throw Error("{} is not the result of `generate`", file.string());
  return result;
}

struct Limit {
  enum class Side : uint8_t { most, least };

  const char* quantity;
  const char* key;
  Side side;
  std::optional<double> value;
};

void judge(const JobTask& task, TaskResult& result) {
  const std::array limits{
      Limit{"loss", "max_loss", Limit::Side::most, task.training.max_loss},
      Limit{"accuracy", "min_accuracy", Limit::Side::least, task.training.min_accuracy},
      Limit{"acceptance_length", "min_acceptance", Limit::Side::least,
            task.generation.min_acceptance}};
  std::vector<std::string> parts;
  for (const auto& [quantity, key, side, limit] : limits) {
    const Json found = result.measured.value(quantity, Json());
    const double value =
        found.is_number() ? found.get<double>() : std::numeric_limits<double>::quiet_NaN();
    if (found.is_number() || limit) parts.push_back(fmt::format("{} {:.4f}", quantity, value));
    if (!limit || (side == Limit::Side::most ? value <= *limit : value >= *limit)) continue;
    const Origin origin = task.origin(key);
    parts.back() +=
        fmt::format(" where {} ({}) asks for at {} {}", origin.key, to_string(origin.place),
                    side == Limit::Side::most ? "most" : "least", *limit);
    result.state = TaskResult::State::failed;
  }
  result.detail = fmt::format("{}", fmt::join(parts, ", "));
}

}  // namespace

std::string_view name_of(TaskResult::State state) {
  constexpr std::array kNames{"skipped",  "not run", "finished before",
                              "finished", "failed",  "interrupted"};
  return kNames.at(static_cast<size_t>(state));
}

bool has_finished(const Job& job, const JobTask& task) {
  const Path file = record_file(job, task);
  return !outputs_of(task).empty() && exists(file) && read_file(file) == record_of(task);
}

TaskResult conclude(const Job& job, const JobTask& task) {
  for (const TaskOutput& output : outputs_of(task)) {
    if (is_present(output.path)) continue;
    return {TaskResult::State::failed, fmt::format("it did not make {}", output.path.string())};
  }
  if (!outputs_of(task).empty()) write_atomically(record_file(job, task), record_of(task));
  if (task.training.export_link) link_export(task);
  return assess(job, task);
}

TaskResult assess(const Job& job, const JobTask& task) {
  TaskResult result{TaskResult::State::finished};
  if (task.command == TaskCommand::train) result.measured = final_metrics(task);
  if (task.command == TaskCommand::generate) result.measured = generation_result(job, task);
  judge(task, result);
  return result;
}

}  // namespace lockstep::jobs
