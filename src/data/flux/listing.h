#pragma once

#include <optional>
#include <string>
#include <vector>

#include "formats/download.h"

namespace lockstep::flux_data {

struct SourceFile {
  std::string name;
  std::string location;  ///< A web address or a path.
  std::optional<std::string> md5;
};

/// The files, sorted by name, of a folder, of one Arrow file, or of an MLCommons manifest: `X.uri`
/// with the base address and `X.md5` with the names, of which either may be given, as a path or a
/// web address. Throws InputError.
std::vector<SourceFile> list_source(const std::string& source, const Retries& retries);

/// Throws InputError if a local file's MD5 is not its manifest's.
void verify_local(const SourceFile& file);

}  // namespace lockstep::flux_data
