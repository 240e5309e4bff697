#include "stream/folder.h"

#include <fcntl.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdlib>
#include <filesystem>

#include "base/error.h"
#include "comm/sockets.h"
#include "stream/protocol.h"

namespace lockstep::stream {
namespace {

namespace fs = std::filesystem;

constexpr int kAnnouncementVersion = 1;
constexpr size_t kMostFolderFileBytes = 4096;

std::string random_token() {
  std::array<uint8_t, 32> bytes{};
  if (getentropy(bytes.data(), bytes.size()) != 0) {
    throw Error("cannot draw a token: {}", system_cause());
  }
  return fmt::format("{:02x}\n", fmt::join(bytes, ""));
}

/// A link, unlike a rename, fails if another process was first; then that one's token stands.
void make_token_file(const Path& path) {
  const std::string token = random_token();
  std::error_code reported_by_the_next_call;
  fs::create_directories(path.parent_path(), reported_by_the_next_call);
  std::string draft = path.string() + ".XXXXXX";
  const Descriptor file(mkostemp(draft.data(), O_CLOEXEC));
  const bool is_made =
      file.number() >= 0 && write(file.number(), token.data(), token.size()) == std::ssize(token) &&
      fsync(file.number()) == 0 && (link(draft.c_str(), path.c_str()) == 0 || errno == EEXIST);
  const std::string cause = system_cause();
  if (file.number() >= 0) unlink(draft.c_str());
  if (!is_made) {
    throw Error("cannot write {}: {}; choose another stream.folder, or set {}", path.string(),
                cause, kTokenVariable);
  }
}

std::string checked_token(std::string token, std::string_view source) {
  token.erase(token.find_last_not_of(" \t\r\n") + 1);
  if (token.empty() || token.size() > kMostTextBytes) {
    throw InputError("the token in {} has {} bytes; give it 1 to {}, or remove it", source,
                     token.size(), kMostTextBytes);
  }
  return token;
}

Address read_announcement(const Path& path) {
  const Json json =
      Json::parse(read_file(path, kMostFolderFileBytes), nullptr, /*allow_exceptions=*/false);
  if (!json.is_object() || json.value("version", Json()) != kAnnouncementVersion ||
      !json.value("address", Json()).is_string()) {
    throw InputError("{} is no replica's announcement of version {}", path.string(),
                     kAnnouncementVersion);
  }
  Address address = parse_replica_address(json["address"].get<std::string>(), path.string());
  const Json host = json.value("host", Json());
  if (is_loopback(address.host) && host.is_string() && host != host_name()) {
    throw InputError(
        "{}: that replica listens only on the loopback of {}; give it an address that {} can "
        "reach, in serve.listen",
        path.string(), host.get<std::string>(), host_name());
  }
  return address;
}

}  // namespace

Path stream_folder(const Recipe& recipe) {
  return recipe.stream.folder ? Path(*recipe.stream.folder) : recipe.output / "replicas";
}

std::string job_token(const Path& folder) {
  if (const char* given = std::getenv(kTokenVariable)) return checked_token(given, kTokenVariable);
  const Path path = folder / "token";
  struct stat status{};
  if (stat(path.c_str(), &status) != 0) make_token_file(path);
  if ((status.st_mode & (S_IRWXG | S_IRWXO)) != 0) {
    throw InputError("other users have access to {}; remove it, or give it mode 600",
                     path.string());
  }
  return checked_token(read_file(path, kMostFolderFileBytes), path.string());
}

bool is_same_token(std::string_view given, std::string_view expected) {
  std::string padded(given);
  padded.resize(expected.size());
  // Being volatile keeps the compiler from stopping at the first difference.
  volatile size_t difference = given.size() ^ expected.size();
  for (size_t place = 0; place < expected.size(); ++place) {
    difference = difference | static_cast<uint8_t>(padded[place] ^ expected[place]);
  }
  return difference == 0;
}

void check_replica_name(std::string_view name) {
  constexpr size_t kLongestName = 128;
  const auto is_plain = [](unsigned char letter) {
    return std::isalnum(letter) != 0 || letter == '-' || letter == '_' || letter == '.';
  };
  if (name.empty() || name.size() > kLongestName || name.starts_with('.') ||
      !std::ranges::all_of(name, is_plain)) {
    throw InputError(
        "'{}' cannot name a replica; use up to {} letters, digits, '-', '_' and inner dots", name,
        kLongestName);
  }
}

Announcement::Announcement(const Path& folder, std::string_view name, const Address& address)
    : path_(folder / fmt::format("{}.json", name)) {
  check_replica_name(name);
  const Json json = {{"version", kAnnouncementVersion},
                     {"address", to_string(address)},
                     {"host", host_name()},
                     {"pid", getpid()}};
  content_ = json.dump() + "\n";
  write_atomically(path_, content_);
}

Announcement::~Announcement() {
  try {
    // A successor of the same name may have announced itself already.
    if (fs::exists(path_) && read_file(path_, kMostFolderFileBytes) == content_) fs::remove(path_);
  } catch (const std::exception& error) {
    tell(fmt::format("cannot withdraw {}: {}", path_.string(), error.what()));
  }
}

FolderListing list_replicas(const Path& folder) {
  FolderListing listing;
  std::error_code failure;
  for (fs::directory_iterator entry(folder, failure); !failure && entry != fs::end(entry);
       entry.increment(failure)) {
    const Path& path = entry->path();
    if (path.extension() != ".json") continue;
    try {
      listing.replicas.push_back({.name = path.stem(), .address = read_announcement(path)});
    } catch (const InputError& error) {
      const bool was_withdrawn = access(path.c_str(), F_OK) != 0;
      if (!was_withdrawn) listing.problems.emplace_back(error.what());
    }
  }
  if (failure && failure != std::errc::no_such_file_or_directory) {
    listing.problems.push_back(
        fmt::format("cannot list {}: {}", folder.string(), failure.message()));
  }
  return listing;
}

}  // namespace lockstep::stream
