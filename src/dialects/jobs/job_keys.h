#pragma once

#include <optional>
#include <string>
#include <vector>

#include "dialects/jobs/job.h"
#include "recipe/overrides.h"
#include "recipe/values.h"

// What the readers of both kinds of job share.

namespace lockstep::jobs {

/// The value at a dotted key, unless it is absent or bad. A bad one is reported.
template <typename T>
std::optional<T> read_key(const Node& map, std::string_view key, const ValueType<T>& type,
                          Findings& findings) {
  return read_or_report(map.find_value(key), type, findings);
}

/// Reports each entry of the map that is not null and not among `known`.
void report_unknown_keys(const Node& map, const std::vector<std::string>& known,
                         Findings& findings);

/// Sets the job's name from `name_key`, or else the file, and its folder from `output`.
void name_job(Job& job, const Node& document, std::string_view name_key, const Path& file);

/// Reports the overrides that name neither a task, nor a shared key, nor one of `job_keys`.
void report_stray_overrides(Job& job, const std::vector<Override>& overrides,
                            const std::vector<std::string>& job_keys);

}  // namespace lockstep::jobs
