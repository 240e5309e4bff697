#include "data/preparation.h"

#include <algorithm>
#include <cstdio>

#include "base/checksum.h"
#include "base/error.h"
#include "base/file_checksum.h"
#include "data/merge.h"

namespace lockstep::data {
namespace {

namespace fs = std::filesystem;

/// A smaller file is ready before a message about it could be read.
constexpr size_t kAnnouncedBytes = size_t{1} << 20;

/// A folder in the making, beside its final place. It is removed unless it is published.
class Draft {
 public:
  /// The caller holds the lock of `output`, so an older draft is that of a process that died.
  explicit Draft(const Path& output) : path_(output.string() + ".lockstep-partial") {
    fs::remove_all(path_);
  }
  Draft(const Draft&) = delete;
  Draft& operator=(const Draft&) = delete;
  ~Draft() {
    std::error_code ignored;
    fs::remove_all(path_, ignored);
  }

  const Path& path() const { return path_; }

 private:
  Path path_;
};

void check_replaceable(const Path& output) {
  if (!fs::exists(output) || (fs::is_directory(output) && fs::is_empty(output))) return;
  const auto is_ours = [](const fs::directory_entry& entry) {
    static const std::set<Path> ours{"manifest.json", "tokens.bin", "tokens.idx", "tokens.kinds",
                                     "tokens.mask"};
    return ours.contains(entry.path().filename());
  };
  if (is_prepared_folder(output) && std::ranges::all_of(fs::directory_iterator(output), is_ours)) {
    return;
  }
  throw InputError(
      "{} holds something other than prepared data, which would be lost; choose a new "
      "folder",
      output.string());
}

std::string cache_key(const Input& input, const PrepareSettings& settings,
                      const Tokenizer& tokenizer) {
  constexpr int kReaderRevision = 2;  // Raise it when the same rows come to give other tokens.
  std::string settings_text =
      fmt::format("{}.{} {} {}", kPreparedVersion, kReaderRevision, tokenizer.fingerprint(),
                  tokenizer.folder() ? PythonHelper::version() : 0);
  if (input.has_columns()) {
    settings_text += fmt::format(" {} {}", name_of(settings.loss_on), settings.columns);
    if (const auto& chat = tokenizer.chat_template()) {
      settings_text += fmt::format(" {} {}", PythonHelper::version(), *chat);
    }
  }
  std::string contents;
  for (const InputFile& file : input.files) {
    contents += fmt::format("{} {}\n", static_cast<int>(file.format), file_checksum(file.path));
  }
  return as_hex(checksum(contents)) + "-" + as_hex(checksum(settings_text));
}

}  // namespace

std::string_view name_of(LossOn loss_on) { return loss_on == LossOn::all ? "all" : "replies"; }

Manifest prepare_text(std::span<const Input> inputs, const PrepareSettings& settings,
                      Tokenizer& tokenizer, const Path& output) {
  // The detour drops a trailing slash, so that the draft lies beside the folder and not in it.
  const Path folder = (fs::weakly_canonical(fs::absolute(output)) / "").parent_path();
  const FileLock lock(cache_folder() / "locks" / as_hex(checksum(folder.string())));
  check_replaceable(folder);
  const Draft draft(folder);
  Manifest manifest = merge_inputs(inputs, settings, tokenizer, draft.path());
  if (const auto complaint = unread_columns(settings.columns, manifest.mapped_columns)) {
    throw InputError("{}", *complaint);
  }
  publish(draft.path(), folder);
  return manifest;
}

Path prepare_cached(const Input& input, const PrepareSettings& settings, Tokenizer& tokenizer) {
  const Path folder = cache_folder() / "data" / cache_key(input, settings, tokenizer);
  const FileLock lock(folder.string() + ".lock");
  if (is_prepared_folder(folder)) return folder;
  uintmax_t bytes = 0;
  for (const InputFile& file : input.files) bytes += fs::file_size(file.path);
  if (bytes >= kAnnouncedBytes) {
    fmt::print(stderr, "Preparing {} in {}\n", input.path.string(), folder.string());
  }
  const Draft draft(folder);
  merge_inputs(std::span(&input, 1), settings, tokenizer, draft.path());
  publish(draft.path(), folder);
  return folder;
}

std::optional<std::string> unread_columns(const std::map<std::string, std::string>& columns,
                                          const std::set<std::string>& read) {
  std::vector<std::string> unread;
  for (const auto& [name, theirs] : columns) {
    if (!read.contains(name)) unread.push_back(fmt::format("`{}` as its {}", theirs, name));
  }
  if (unread.empty()) return std::nullopt;
  return fmt::format("no row was read with {}; check the spelling, or leave the column out",
                     fmt::join(unread, ", or "));
}

}  // namespace lockstep::data
