#include "dialects/jobs/job_keys.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/text.h"
#include "dialects/jobs/task_keys.h"

namespace lockstep::jobs {

void report_unknown_keys(const Node& map, const std::vector<std::string>& known,
                         Findings& findings) {
  for (const Node& entry : map.children) {
    if (entry.kind == Node::Kind::null || std::ranges::count(known, entry.key) > 0) continue;
    findings.error("unknown-key", entry.origin, unknown_key_message(entry.key, known));
  }
}

void name_job(Job& job, const Node& document, std::string_view name_key, const Path& file) {
  job.name = read_key(document, name_key, text("a name"), job.findings).value_or(file.stem());
  std::string folder = job.name;
  std::ranges::replace(folder, '/', '_');
  job.output =
      read_key(document, "output", text("a folder"), job.findings).value_or("runs/" + folder);
}

void report_stray_overrides(Job& job, const std::vector<Override>& overrides,
                            const std::vector<std::string>& job_keys) {
  std::vector<std::string> tasks;
  tasks.reserve(job.tasks.size());
  for (const JobTask& task : job.tasks) tasks.push_back(task.name);
  for (const auto& [key, value] : overrides) {
    const std::string first = key.substr(0, key.find('.'));
    const bool is_of_task = first != key && std::ranges::count(tasks, first) > 0;
    if (is_of_task || is_shared_key(key) || std::ranges::count(job_keys, first) > 0) continue;
    job.findings.error(
        "unknown-key", value.origin,
        fmt::format("is not TASK.KEY for one of the tasks {}, nor one of the job's keys {}{}",
                    fmt::join(tasks, ", "), fmt::join(job_keys, ", "), did_you_mean(first, tasks)));
  }
}

}  // namespace lockstep::jobs
