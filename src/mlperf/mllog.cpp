#include "mlperf/mllog.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <cstdlib>

#include "base/encoding.h"
#include "base/error.h"
#include "mlperf/python_json.h"

namespace lockstep::mlperf {
namespace {

constexpr size_t kMaxRecordBytes = 1'000'000;

const Json& field_of(const Json& object, const char* name) {
  if (!object.contains(name)) throw InputError("the record has no \"{}\"", name);
  return object[name];
}

/// Python's float() takes the text of a number too.
double milliseconds_of(const Json& time) {
  if (time.is_number()) return time.get<double>();
  if (time.is_boolean()) return time.get<bool>() ? 1 : 0;
  if (time.is_string()) {
    const auto& text = time.get_ref<const std::string&>();
    char* end = nullptr;
    const double number = std::strtod(text.c_str(), &end);
    const bool is_hexadecimal = text.find_first_of("xX") != std::string::npos;
    if (end != text.c_str() && *end == '\0' && !is_hexadecimal) return number;
  }
  throw InputError("\"time_ms\" is {}, which is no number", to_python_json(time));
}

Record parse_record(std::string_view text, int line) {
  if (text.size() > kMaxRecordBytes) throw InputError("the record is longer than 1 MB");
  constexpr std::string_view kLatinSpace = " \t\v\f\x1c\x1d\x1e\x1f\x85\xa0";
  const Json object = parse_python_json(text.substr(0, text.find_last_not_of(kLatinSpace) + 1));
  if (!object.is_object()) throw InputError("the record is not a JSON object");
  const Json& key = field_of(object, "key");
  return {.time_ms = milliseconds_of(field_of(object, "time_ms")),
          .key = key.is_string() ? key.get<std::string>() : to_python_json(key),
          .value = field_of(object, "value"),
          .metadata = field_of(object, "metadata"),
          .line = line};
}

std::string_view event_type_of(std::string_view key) {
  if (key.ends_with("_start")) return "INTERVAL_START";
  return key.ends_with("_stop") ? "INTERVAL_END" : "POINT_IN_TIME";
}

}  // namespace

bool is_known_precision(std::string_view name) {
  return std::ranges::find(kPrecisions, name) != kPrecisions.end();
}

std::vector<const Record*> Log::find_all(std::string_view key) const {
  std::vector<const Record*> found;
  for (const Record& record : records) {
    if (record.key == key) found.push_back(&record);
  }
  return found;
}

const Record* Log::find_last(std::string_view key) const {
  const std::vector<const Record*> found = find_all(key);
  return found.empty() ? nullptr : found.back();
}

Log parse_log(std::string_view text, std::string file) {
  Log log;
  log.file = std::move(file);
  // A progress bar's carriage return ends a record, but editors count only newlines.
  for (int number = 1; !text.empty();) {
    const std::string_view line = text.substr(0, text.find_first_of("\r\n"));
    if (const size_t marker = line.rfind(kMarker); marker != std::string_view::npos) {
      try {
        log.records.push_back(parse_record(line.substr(marker + kMarker.size()), number));
      } catch (const InputError& failure) {
        log.unreadable.push_back({number, failure.what()});
      }
    }
    if (text.substr(line.size()).starts_with('\n')) ++number;
    text.remove_prefix(std::min(line.size() + 1, text.size()));
  }
  return log;
}

Log read_log(const Path& path) {
  constexpr size_t kMostLogBytes = size_t{1} << 30;
  return parse_log(read_text_file(path, kMostLogBytes), path.string());
}

std::string to_python_json(const Json& value) {
  if (value.is_number_float() && !std::isfinite(value.get<double>())) {
    if (std::isnan(value.get<double>())) return "NaN";
    return value.get<double>() > 0 ? "Infinity" : "-Infinity";
  }
  if (value.is_primitive()) return value.dump(-1, ' ', true, Json::error_handler_t::replace);
  std::vector<std::string> parts;
  for (const auto& entry : value.items()) {
    const std::string name = value.is_object() ? to_python_json(entry.key()) + ": " : "";
    parts.push_back(name + to_python_json(entry.value()));
  }
  const std::string inside = fmt::format("{}", fmt::join(parts, ", "));
  return value.is_object() ? "{" + inside + "}" : "[" + inside + "]";
}

std::string to_string(const Record& record) {
  const Json object{{"namespace", ""},
                    {"time_ms", static_cast<int64_t>(record.time_ms)},
                    {"event_type", event_type_of(record.key)},
                    {"key", record.key},
                    {"value", record.value},
                    {"metadata", record.metadata}};
  return fmt::format("{}{}\n", kMarker, to_python_json(object));
}

LogWriter::LogWriter(const Path& path, OutputFile::Mode mode) : file_(path, mode) {}

void LogWriter::write(std::string_view key, const Json& value, const Json& metadata,
                      std::source_location caller) {
  const auto now = std::chrono::duration_cast<std::chrono::milliseconds>(
      std::chrono::system_clock::now().time_since_epoch());
  // Logs are published, so they do not say where the sources were built.
  std::string_view source = caller.file_name();
  if (const size_t root = source.rfind("/src/"); root != std::string_view::npos) {
    source.remove_prefix(root + 1);
  }
  Json all{{"file", source}, {"lineno", caller.line()}};
  if (!metadata.is_null()) all.update(metadata);
  file_.write(to_string(Record{.time_ms = static_cast<double>(now.count()),
                               .key = std::string(key),
                               .value = value,
                               .metadata = std::move(all)}));
}

}  // namespace lockstep::mlperf
