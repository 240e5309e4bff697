#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "base/files.h"

namespace lockstep {

/// Nothing stands for a null, and for a column that the file lacks. Text and binary cells point
/// into the file, until the visitor returns.
using ArrowCell = std::variant<std::monostate, int64_t, std::string_view>;
using ArrowRowVisitor = std::function<void(const std::vector<ArrowCell>& cells)>;

/// Visits the rows of an Arrow IPC stream or file, with a cell for each of `columns`. Unless it is
/// compressed, memory use does not depend on the size of the file or of its batches. Throws
/// InputError, which does not name the file, if it is damaged or lacks its end.
void read_arrow_rows(const Path& path, const std::vector<std::string>& columns,
                     const ArrowRowVisitor& visit);

}  // namespace lockstep
