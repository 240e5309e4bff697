#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "base/files.h"
#include "data/record.h"
#include "formats/tables.h"
#include "recipe/sources.h"

namespace lockstep::data {

enum class InputKind : uint8_t { files, corpus, prepared };

struct InputFile {
  Path path;
  FileFormat format = FileFormat::text;

  bool has_columns() const { return format != FileFormat::text; }
};

/// Something that the user named as data.
struct Input {
  InputKind kind = InputKind::files;
  Path path;                     ///< As named. Of a corpus, the prefix of its .bin and .idx files.
  std::vector<InputFile> files;  ///< One, or those of a folder or a pattern.

  bool has_columns() const { return std::ranges::any_of(files, &InputFile::has_columns); }
};

/// Throws InputError when nothing is there, or nothing that can be read.
Input find_input(const std::string& name);

/// Streams a file that has columns. Of Parquet's, only those named are read.
void read_rows(const InputFile& file, const std::vector<std::string>& columns,
               const RowVisitor& visit);

/// Streams any file. A text file is one document, in parts, with LF for CRLF.
void read_records(const InputFile& file, RowParser& parser,
                  const std::function<void(Record)>& visit);

}  // namespace lockstep::data
