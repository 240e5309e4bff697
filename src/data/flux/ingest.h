#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "data/flux/split_writer.h"
#include "formats/download.h"

namespace lockstep::flux_data {

struct IngestPart {
  std::string source;  ///< Whatever `list_source` takes.
  std::string folder;  ///< In the output.
};

struct IngestJob {
  Path output;
  std::vector<IngestPart> splits;
  std::optional<IngestPart> empty_encodings;
  std::optional<int64_t> max_files;  ///< Arrow files of each split.
  int64_t max_workers = 4;           ///< Downloads at a time.
  int64_t prefetch_depth = 6;        ///< Downloaded files on the disk at a time.
  Retries retries;                   ///< Its `announce` also gets the progress.
};

/// Makes Arrow file i of the source into shard i, unless an earlier start has. It stops at the
/// first file that it cannot fetch or read, with an InputError, and keeps all finished work.
SplitReport ingest_split(const IngestJob& job, const IngestPart& part);

void ingest_empty_encodings(const IngestJob& job, const IngestPart& part);

}  // namespace lockstep::flux_data
