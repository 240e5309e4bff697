#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/finding.h"
#include "data/flux/ingest.h"

// From what the user names to a job. Faults are InputErrors.

namespace lockstep::flux_data {

/// The job in Primus' ingest YAML. An override names an entry of `datasets` by its number or its
/// `name`, as in `datasets.coco.manifest_url=…`.
IngestJob read_ingest_file(const Path& file, const std::vector<std::string>& overrides,
                           Findings& findings);

/// Adds a manifest or a folder to the job. Without `split`, its name says what it holds, or its
/// folders' names do.
void add_source(IngestJob& job, const std::string& source, const std::optional<std::string>& split);

}  // namespace lockstep::flux_data
