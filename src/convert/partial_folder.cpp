#include "convert/partial_folder.h"

#include <sys/stat.h>

#include <filesystem>
#include <system_error>

#include "base/error.h"
#include "base/text.h"

namespace lockstep {
namespace {

/// Tells it from a folder of the user's that happens to have its name.
constexpr std::string_view kPartialMark = ".lockstep-draft";

void require_vacant(const Path& destination) {
  namespace fs = std::filesystem;
  if (!fs::exists(fs::symlink_status(destination)) ||
      (fs::is_directory(destination) && fs::is_empty(destination))) {
    return;
  }
  throw Error("{} is already there; remove it, or name a new folder", destination.string());
}

/// Through any link, so that the partial folder is on the destination's file system.
Path real_destination(const Path& destination) {
  if (destination.empty()) throw InputError("the destination's name is empty; name a new folder");
  const Path real = std::filesystem::weakly_canonical(std::filesystem::absolute(destination));
  return real.has_filename() ? real : real.parent_path();
}

bool is_mount_point(const Path& folder) {
  struct stat own{};
  struct stat parent{};
  return stat(folder.c_str(), &own) == 0 && stat(folder.parent_path().c_str(), &parent) == 0 &&
         own.st_dev != parent.st_dev;
}

}  // namespace

PartialFolder::PartialFolder(const Path& destination)
    : destination_(real_destination(destination)), path_(destination_.string() + ".partial") {
  require_vacant(destination_);
  if (is_mount_point(destination_) || destination_ == std::filesystem::current_path()) {
    throw Error(
        "{} is a mount point or the working folder, which cannot be replaced; name a new "
        "folder inside it",
        destination_.string());
  }
  const Path mark = path_ / kPartialMark;
  if (!std::filesystem::exists(mark)) require_vacant(path_);
  OutputFile(mark, OutputFile::Mode::append).sync();
  // A file system without locks is taken on trust.
  Claim claim = try_to_lock(mark);
  lock_ = std::move(claim.descriptor);
  if (claim.is_held_elsewhere) {
    throw Error("another conversion is writing {}; wait for it, or name another folder",
                destination_.string());
  }
  for (const Path& leftover : std::filesystem::directory_iterator(path_)) {
    if (leftover != mark) std::filesystem::remove_all(leftover);
  }
}

PartialFolder::~PartialFolder() {
  if (is_published_) return;
  // An open file would keep a network file system from removing the folder.
  lock_ = Descriptor();
  std::error_code cleared_by_the_next_conversion;
  std::filesystem::remove_all(path_, cleared_by_the_next_conversion);
}

void PartialFolder::require_room(int64_t bytes) const {
  const std::filesystem::space_info space = std::filesystem::space(path_);
  // File systems that do not know their size report none.
  if (space.capacity == 0 || std::cmp_less_equal(bytes, space.available)) return;
  throw Error("there is no space for {}: it needs {}, and its disk has {} free",
              destination_.string(), as_size(bytes),
              with_unit(static_cast<double>(space.available), "B"));
}

void PartialFolder::publish() {
  require_vacant(destination_);
  lockstep::publish(path_, destination_);
  is_published_ = true;
  std::filesystem::remove(destination_ / kPartialMark);
}

}  // namespace lockstep
