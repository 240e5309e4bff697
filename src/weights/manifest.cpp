#include "weights/manifest.h"

#include <algorithm>
#include <array>
#include <filesystem>
#include <utility>

#include "base/checksum.h"
#include "base/json_text.h"
#include "base/text.h"
#include "formats/safetensors.h"
#include "weights/folder.h"

namespace lockstep {
namespace {

constexpr std::string_view kFormat = "lockstep-checkpoint";
constexpr int kVersion = 1;

Json describe(const SavedParam& param) {
  Json boxes = Json::array();
  for (const auto& [rank, box] : param.boxes) {
    boxes.push_back({rank, box.rows.begin, box.rows.end, box.columns.begin, box.columns.end});
  }
  return {{"name", param.name},
          {"shape", param.shape},
          {"source_dtype", dtype_name(param.source_dtype)},
          {"slots", param.slots},
          {"boxes", std::move(boxes)}};
}

SavedParam read_param(const Json& fields) {
  SavedParam param{.name = fields.at("name"),
                   .shape = fields.at("shape"),
                   .source_dtype = dtype_from_name(fields.at("source_dtype").get<std::string>()),
                   .slots = fields.at("slots")};
  for (const Json& box : fields.at("boxes")) {
    const auto [rank, top, bottom, left, right] = box.get<std::array<int64_t, 5>>();
    param.boxes.push_back({static_cast<int>(rank), {{top, bottom}, {left, right}}});
  }
  return param;
}

Manifest read_fields(const Json& fields) {
  const Json& progress = fields.at("progress");
  Manifest manifest;
  manifest.progress = {.step = progress.at("step"),
                       .rows = progress.at("rows"),
                       .samples = progress.at("samples"),
                       .tokens = progress.at("tokens")};
  manifest.layout = fields.at("layout");
  manifest.recipe = fields.at("recipe");
  for (const Json& file : fields.at("files")) {
    manifest.files.push_back(
        {.name = file.at("name"),
         .bytes = file.at("bytes"),
         .checksum = std::stoull(file.at("checksum").get<std::string>(), nullptr, 16)});
  }
  for (const Json& param : fields.at("parameters")) manifest.params.push_back(read_param(param));
  return manifest;
}

uint64_t checksum_of_file(const Path& path) {
  constexpr size_t kBlockBytes = 8 << 20;
  const MappedFile file(path);
  RunningChecksum running;
  for (std::span<const std::byte> rest = file.bytes(); !rest.empty();) {
    const size_t block = std::min(kBlockBytes, rest.size());
    running.add(rest.first(block));
    rest = rest.subspan(block);
    file.release_pages();
  }
  return running.value();
}

}  // namespace

void write_manifest(const Path& checkpoint, const Manifest& manifest) {
  const auto& [step, rows, samples, tokens] = manifest.progress;
  Json fields = {
      {"format", kFormat},
      {"version", kVersion},
      {"progress", {{"step", step}, {"rows", rows}, {"samples", samples}, {"tokens", tokens}}},
      {"layout", manifest.layout},
      {"recipe", manifest.recipe},
      {"files", Json::array()},
      {"parameters", Json::array()}};
  // Checksums are text, because many JSON readers round large numbers.
  for (const SavedFile& file : manifest.files) {
    fields["files"].push_back(
        {{"name", file.name}, {"bytes", file.bytes}, {"checksum", as_hex(file.checksum)}});
  }
  for (const SavedParam& param : manifest.params) fields["parameters"].push_back(describe(param));
  fields["checksum"] = as_hex(checksum(json_text(fields)));
  write_atomically(checkpoint / kManifestFile, json_text(fields) + "\n");
}

Manifest read_manifest(const Path& checkpoint) {
  const Path path = checkpoint / kManifestFile;
  try {
    Json fields = Json::parse(read_json_text(path));
    if (fields.value("format", "") != kFormat) {
      throw InputError("{} is not the manifest of a Lockstep checkpoint", path.string());
    }
    // If the checksum fits our own version, any other number is damage.
    const Json version = std::exchange(fields.at("version"), kVersion);
    const Json recorded = fields.value("checksum", Json());
    fields.erase("checksum");
    const bool is_sound = recorded == as_hex(checksum(json_text(fields)));
    if (version != kVersion && !is_sound) {
      throw UnknownVersion(
          "{} has format version {}, but this Lockstep reads version {}; use the newer Lockstep "
          "that wrote it",
          checkpoint.string(), version.dump(), kVersion);
    }
    if (version != kVersion || !is_sound) {
      throw InputError("{} does not match its checksum", path.string());
    }
    return read_fields(fields);
  } catch (const Json::exception& error) {
    throw InputError("cannot read {}: {}", path.string(), error.what());
  }
}

std::optional<std::string> size_fault(const Path& checkpoint, const SavedFile& file) {
  std::error_code failure;
  const uintmax_t bytes =
      std::filesystem::file_size(path_inside(checkpoint, file.name, kManifestFile), failure);
  if (failure) return fmt::format("cannot read {}: {}", file.name, failure.message());
  if (std::cmp_equal(bytes, file.bytes)) return std::nullopt;
  return fmt::format("{} has {} bytes instead of {}", file.name,
                     with_commas(static_cast<int64_t>(bytes)), with_commas(file.bytes));
}

std::optional<std::string> content_fault(const Path& checkpoint, const SavedFile& file) {
  if (std::optional<std::string> fault = size_fault(checkpoint, file)) return fault;
  if (checksum_of_file(checkpoint / file.name) == file.checksum) return std::nullopt;
  return fmt::format("{} does not match its checksum", file.name);
}

void require_intact(const Path& checkpoint, const SavedFile& file) {
  if (const auto fault = content_fault(checkpoint, file)) {
    throw damaged_checkpoint(checkpoint, *fault);
  }
}

InputError damaged_checkpoint(const Path& checkpoint, const std::string& fault) {
  return InputError("the checkpoint {} is damaged: {}; copy it again, or name an earlier step",
                    checkpoint.string(), fault);
}

}  // namespace lockstep
