#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "recipe/recipe.h"

// What a source holds, as far as its name tells: a recipe is checked without its data.

namespace lockstep {

enum class FileFormat : uint8_t { text, json, parquet };

/// By its ending, in either case. Text and JSON may also end in `.gz`.
std::optional<FileFormat> format_of(const Path& file);

/// Whether it has a wildcard (`*`, `?` or `[`), and is not itself the name of something.
bool is_pattern(const std::string& name);

/// The matches of a pattern or the entries of a folder, but no hidden ones, in the order of their
/// names' bytes. Throws InputError if a folder on the way cannot be read.
std::vector<Path> paths_named_by(const std::string& pattern_or_folder);

/// Whether it is a file, a folder, the prefix of a `.bin/.idx` pair or a pattern with a match.
bool is_present(const Path& path);

bool is_plain_text(const DataSource& source);

/// Whether it names a `.bin/.idx` pair: it is no folder or pattern, and has no format's ending.
bool is_megatron_corpus(const DataSource& source);

/// Whether the samples come with dumped hidden states, and not from `data`.
bool trains_on_dump(const Recipe& recipe);

}  // namespace lockstep
