#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "base/files.h"
#include "recipe/node.h"

// Files of rows with named columns. Both readers stream, and throw InputError with the place.

namespace lockstep {

/// Receives a row as a JSON object, with its line (JSON) or its number from 1 (Parquet).
using RowVisitor = std::function<void(const Json& row, int64_t line)>;

/// Reads JSON Lines. Blank lines, objects over several lines and one array of objects are accepted.
void read_json_rows(const Path& path, const RowVisitor& visit);

/// Reads those of `columns` that the file has. Every other column appears with a null value.
void read_parquet_rows(const Path& path, const std::vector<std::string>& columns,
                       const RowVisitor& visit);

}  // namespace lockstep
