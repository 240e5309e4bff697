#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/files.h"
#include "recipe/recipe.h"
#include "stream/address.h"

// The folder that a job's replicas and trainers share: the token, and a file for each replica.

namespace lockstep::stream {

inline constexpr const char* kTokenVariable = "LOCKSTEP_STREAM_TOKEN";

/// stream.folder, or else `replicas` in the output.
Path stream_folder(const Recipe& recipe);

/// $LOCKSTEP_STREAM_TOKEN, or else the folder's `token`, which the first to ask makes. Throws
/// InputError for an empty token, or a file that other users can read.
std::string job_token(const Path& folder);

/// Takes a time that depends on the length of `expected` alone.
bool is_same_token(std::string_view given, std::string_view expected);

/// Throws InputError unless NAME.json would be a plain file of the folder.
void check_replica_name(std::string_view name);

/// NAME.json, for as long as this lives. It replaces the file of an earlier replica of that name.
class Announcement {
 public:
  Announcement(const Path& folder, std::string_view name, const Address& address);
  Announcement(const Announcement&) = delete;
  Announcement& operator=(const Announcement&) = delete;
  ~Announcement();

  const Path& path() const { return path_; }

 private:
  Path path_;
  std::string content_;
};

struct KnownReplica {
  std::string name;  ///< Empty for one of stream.replicas.
  Address address;
};

struct FolderListing {
  std::vector<KnownReplica> replicas;
  std::vector<std::string> problems;  ///< A line for each thing that could not be read.
};

/// A folder that does not exist yet has no replicas.
FolderListing list_replicas(const Path& folder);

}  // namespace lockstep::stream
