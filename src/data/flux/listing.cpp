#include "data/flux/listing.h"

#include <algorithm>
#include <sstream>

#include "base/encoding.h"
#include "base/error.h"
#include "base/text.h"
#include "data/flux/folders.h"
#include "formats/http.h"

namespace lockstep::flux_data {
namespace {

std::string manifest_text(const std::string& location, const Retries& retries) {
  constexpr size_t kMostManifestBytes = size_t{64} << 20;
  if (is_web_address(location)) return as_utf8(download_text(location, retries), location);
  return read_text_file(location, kMostManifestBytes);
}

std::string base_of(const std::string& uri_file, const Retries& retries) {
  constexpr std::string_view kLocal = "file://";
  std::string base(without_blanks(manifest_text(uri_file, retries)));
  if (base.empty() || base.find('\n') != std::string::npos) {
    throw InputError("{} must hold one line: the address of the files' folder", uri_file);
  }
  if (is_web_address(base)) return base;
  if (base.starts_with(kLocal)) base.erase(0, kLocal.size());
  // A server's manifest must not choose which local files are read.
  if (is_web_address(uri_file) || base.find("://") != std::string::npos) {
    throw InputError("{} holds '{:.200}', which is no http or https address", uri_file, base);
  }
  return Path(uri_file).parent_path() / base;
}

/// A line as md5sum writes it.
std::optional<SourceFile> parse_checksum_line(std::string_view line) {
  constexpr size_t kDigits = 32;
  if (line.find_first_not_of("0123456789abcdefABCDEF") != kDigits) return std::nullopt;
  if (line.find_first_of(" \t") != kDigits) return std::nullopt;
  const std::string md5 = lower_case(std::string(line.substr(0, kDigits)));
  std::string_view name = without_blanks(line.substr(kDigits));
  if (name.starts_with('*')) name.remove_prefix(1);
  const Path path = Path(name).lexically_normal();
  if (path.empty() || path.is_absolute() || *path.begin() == "..") return std::nullopt;
  return SourceFile{.name = path, .md5 = md5};
}

std::vector<SourceFile> list_manifest(const std::string& stem, const Retries& retries) {
  const std::string uri_file = stem + ".uri";
  const std::string md5_file = stem + ".md5";
  const bool has_base = is_web_address(stem) || exists(Path(uri_file));
  const std::string base =
      has_base ? base_of(uri_file, retries) : Path(stem).parent_path().string();
  std::vector<SourceFile> files;
  std::istringstream lines(manifest_text(md5_file, retries));
  int64_t number = 0;
  for (std::string line; std::getline(lines, line);) {
    ++number;
    if (without_blanks(line).empty()) continue;
    std::optional<SourceFile> file = parse_checksum_line(without_blanks(line));
    if (!file) {
      throw InputError("{}:{}: expected an MD5 and a name inside the folder, but found '{:.100}'",
                       md5_file, number, line);
    }
    file->location =
        is_web_address(base) ? join_address(base, file->name) : (Path(base) / file->name).string();
    files.push_back(std::move(*file));
  }
  std::ranges::sort(files, {}, &SourceFile::name);
  const auto twice = std::ranges::adjacent_find(files, {}, &SourceFile::name);
  if (twice != files.end()) throw InputError("{} lists {} twice", md5_file, twice->name);
  return files;
}

}  // namespace

std::vector<SourceFile> list_source(const std::string& source, const Retries& retries) {
  const Path path = source;
  const bool is_local = !is_web_address(source);
  if (is_local && !exists(path)) throw InputError("there is no file or folder {}", source);
  if (source.ends_with(".uri") || source.ends_with(".md5")) {
    return list_manifest(source.substr(0, source.rfind('.')), retries);
  }
  if (is_local && source.ends_with(".arrow")) return {{path.filename(), source}};
  if (!is_local || !is_directory(path)) {
    throw InputError(
        "{} is neither a manifest (.uri or .md5), Primus' ingest file (.yaml), nor a "
        "folder of Arrow files",
        source);
  }
  std::vector<SourceFile> files;
  for (const Path& file : files_ending_in(path, "")) files.push_back({file.filename(), file});
  return files;
}

void verify_local(const SourceFile& file) {
  if (!file.md5) return;
  const std::string found = md5_of_file(file.location);
  if (found == *file.md5) return;
  throw InputError("the MD5 of {} is {}, but the manifest says {}; fetch the file again",
                   file.location, found, *file.md5);
}

}  // namespace lockstep::flux_data
