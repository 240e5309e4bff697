#pragma once

#include <cstdint>
#include <functional>
#include <string>

#include "base/files.h"
#include "data/record.h"

namespace lockstep::data {

enum class InputKind : uint8_t { text, json, parquet, corpus, prepared };

/// Something that the user named as data.
struct Input {
  InputKind kind = InputKind::text;
  Path path;  ///< Of a corpus, the prefix of its .bin and .idx files.

  bool has_columns() const { return kind == InputKind::json || kind == InputKind::parquet; }
};

/// Throws InputError when nothing is there, or nothing that can be read.
Input find_input(const std::string& name);

/// Streams a text, JSON or Parquet file. A text file is one document, in parts, with LF for CRLF.
void read_records(const Input& input, RowParser& parser, const std::function<void(Record)>& visit);

}  // namespace lockstep::data
