#pragma once

#include <array>
#include <cstdint>
#include <source_location>
#include <string>
#include <string_view>
#include <vector>

#include "base/files.h"
#include "recipe/node.h"

// MLPerf's log: a line a record, each `:::MLLOG ` and an object in Python's JSON, which also has
// NaN and Infinity.

namespace lockstep::mlperf {

constexpr std::string_view kMarker = ":::MLLOG ";

/// The figures that define the benchmark.
constexpr std::string_view kBenchmark = "flux1";
constexpr int64_t kTrainSamples = 1'099'776;
constexpr int64_t kEvalSamples = 29'696;
constexpr int64_t kSamplesBetweenEvaluations = 262'144;
constexpr double kTargetLoss = 0.586;
constexpr int64_t kRunsInASubmission = 10;

/// What the rules accept as a `lowest_numerical_precision_in_*`.
constexpr std::array<std::string_view, 13> kPrecisions{
    "fp64", "fp32",  "tf32", "fp16", "fp8", "nvfp4", "mxfp4", "bfloat16", "Graphcore FLOAT 16.16",
    "int8", "uint8", "int4", "uint4"};

bool is_known_precision(std::string_view name);

struct Record {
  double time_ms = 0;  ///< Since 1970.
  std::string key;
  Json value;
  Json metadata = Json::object();  ///< In another tool's log, it may be anything.
  int line = 0;                    ///< In the file, from 1.
};

struct UnreadableLine {
  int line = 0;
  std::string cause;
};

struct Log {
  std::string file;
  std::vector<Record> records;
  std::vector<UnreadableLine> unreadable;  ///< Lines that have the marker, but no record.

  /// The records with this key, in order.
  std::vector<const Record*> find_all(std::string_view key) const;
  /// nullptr if there is none.
  const Record* find_last(std::string_view key) const;
};

/// Reads as the official parser does: as Latin-1, passing over lines without the marker and over
/// text before it. A record may take 1 MB and nest kMaxNesting deep.
Log parse_log(std::string_view text, std::string file);

/// Throws InputError if the file cannot be read.
Log read_log(const Path& path);

/// Python's spelling of a value, in ASCII.
std::string to_python_json(const Json& value);

/// The record's line, with its newline. A key's ending, `_start` or `_stop`, decides its type.
std::string to_string(const Record& record);

/// Each record has left the process when `write` returns, so a crash loses none.
class LogWriter {
 public:
  /// Makes missing parent folders.
  explicit LogWriter(const Path& path, OutputFile::Mode mode = OutputFile::Mode::replace);

  /// Stamps the record with the time, and adds the caller's `file` and `lineno` to its metadata.
  void write(std::string_view key, const Json& value = nullptr,
             const Json& metadata = Json::object(),
             std::source_location caller = std::source_location::current());

  /// Returns once every record is on the disk.
  void sync() { file_.sync(); }

 private:
  OutputFile file_;
};

}  // namespace lockstep::mlperf
