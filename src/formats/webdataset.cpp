#include "formats/webdataset.h"

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <set>
#include <system_error>

#include "base/checksum.h"
#include "base/error.h"

namespace lockstep {
namespace {

constexpr uint64_t kTarBlock = 512;
constexpr uint64_t kMostSampleBytes = uint64_t{1} << 30;

std::string read_stretch(const Descriptor& file, uint64_t begin, uint64_t end) {
  std::string bytes(end - begin, '\0');
  for (size_t done = 0; done < bytes.size();) {
    const ssize_t count =
        pread(file.number(), &bytes[done], bytes.size() - done, static_cast<off_t>(begin + done));
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) throw InputError("{}", system_cause());
    if (count == 0) throw InputError("the file ends at byte {}, before {}", begin + done, end);
    done += count;
  }
  return bytes;
}

/// A writer's last act is two blocks of zeros, padded to a record. A longer run of them is space
/// that was never written.
bool tar_ends_at(const Path& path, uint64_t end) {
  constexpr uint64_t kLargestRecord = uint64_t{1} << 20;
  const Descriptor file = open_for_reading(path);
  const uint64_t size = file_size(path);
  if (end > size || size - end < 2 * kTarBlock || size - end > kLargestRecord) return false;
  return read_stretch(file, end, size).find_first_not_of('\0') == std::string::npos;
}

/// An empty key for what is no part of a sample, such as a hidden file.
std::pair<std::string_view, std::string_view> key_and_field(std::string_view name) {
  const size_t base = name.rfind('/') + 1;
  const size_t dot = name.find('.', base);
  if (dot == base || dot == std::string_view::npos) return {};
  return {name.substr(0, dot), name.substr(dot + 1)};
}

std::string_view as_index(const std::vector<uint64_t>& offsets) {
  return {reinterpret_cast<const char*>(offsets.data()), offsets.size() * sizeof(uint64_t)};
}

std::optional<std::vector<uint64_t>> fitting_index(const Path& index, const Path& shard) {
  std::error_code absent;
  const uintmax_t bytes = file_size(index, absent);
  if (absent || bytes == 0 || bytes % sizeof(uint64_t) != 0) return std::nullopt;
  if (bytes / sizeof(uint64_t) > file_size(shard, absent) / kTarBlock || absent) {
    return std::nullopt;
  }
  const std::string content = read_file(index);
  if (content.size() != bytes) return std::nullopt;
  std::vector<uint64_t> offsets(bytes / sizeof(uint64_t));
  std::memcpy(offsets.data(), content.data(), bytes);
  const bool rises = std::ranges::adjacent_find(offsets, std::greater_equal()) == offsets.end();
  if (!rises || offsets.front() != 0 || !tar_ends_at(shard, offsets.back())) return std::nullopt;
  return offsets;
}

std::vector<uint64_t> list_samples(const Path& path) {
  const Descriptor file = open_for_reading(path);
  std::vector<uint64_t> offsets;
  std::string last_key;
  std::set<std::string> fields;
  const auto note_member = [&](std::string_view name, uint64_t offset) {
    const auto [key, field] = key_and_field(name);
    if (key.empty() || (key == last_key && fields.emplace(field).second)) return;
    offsets.push_back(offsets.empty() ? 0 : offset);
    last_key = key;
    fields = {std::string(field)};
  };
  try {
    offsets.push_back(list_tar(file, note_member));
    if (!tar_ends_at(path, offsets.back())) throw InputError("it lacks a tar file's end");
  } catch (const InputError& error) {
    throw InputError("{} is half-written or damaged ({}); prepare it again", path.string(),
                     error.what());
  }
  return offsets;
}

std::vector<uint64_t> offsets_of(const Path& path) {
  if (auto offsets = fitting_index(index_of_shard(path), path)) return std::move(*offsets);
  open_for_reading(path);
  const std::string identity = fmt::format("{} {} {}", canonical(path).string(), file_size(path),
                                           last_write_time(path).time_since_epoch().count());
  const Path cached = cache_folder() / "shards-1" / (as_hex(checksum(identity)) + ".idx");
  if (auto offsets = fitting_index(cached, path)) return std::move(*offsets);
  std::vector<uint64_t> offsets = list_samples(path);
  // Nodes that share a cache may write this at once: all write the same, and a torn one never fits.
  OutputFile(cached).write(as_index(offsets));
  return offsets;
}

}  // namespace

Path index_of_shard(const Path& shard) { return shard.string() + ".idx"; }

WebShard::WebShard(Path path) : path_(std::move(path)), offsets_(offsets_of(path_)) {}

std::optional<WebShard> WebShard::if_indexed(const Path& path) {
  std::optional<std::vector<uint64_t>> offsets = fitting_index(index_of_shard(path), path);
  if (!offsets) return std::nullopt;
  return WebShard(path, std::move(*offsets));
}

WebSample WebShard::at(int64_t index) const {
  const uint64_t begin = offsets_.at(index);
  const uint64_t end = offsets_.at(index + 1);
  if (end - begin > kMostSampleBytes) throw InputError("it takes more than 1 GiB");
  WebSample sample;
  for (TarMember& member : read_tar_members(read_stretch(open_for_reading(path_), begin, end))) {
    const auto [key, field] = key_and_field(member.name);
    if (key.empty()) continue;
    if (sample.fields.empty()) sample.key = key;
    if (key != sample.key || !sample.fields.emplace(field, std::move(member.content)).second) {
      throw InputError("the index takes {} for a part of {}; remove {}", member.name, sample.key,
                       index_of_shard(path_).string());
    }
  }
  return sample;
}

WebShardWriter::WebShardWriter(Path path)
    : path_(std::move(path)), draft_(path_.string() + ".partial"), tar_(draft_) {}

WebShardWriter::~WebShardWriter() { unlink(draft_.c_str()); }

void WebShardWriter::add(std::string_view key, const Fields& fields) {
  std::string name(key);
  std::ranges::replace_if(
      name, [](unsigned char letter) { return letter == '.' || letter == '/' || letter < ' '; },
      '_');
  if (name.empty() || name == last_key_) name += fmt::format("_{}", size());
  for (const auto& [field, content] : fields) tar_.add(fmt::format("{}.{}", name, field), content);
  offsets_.push_back(tar_.offset());
  last_key_ = std::move(name);
}

void WebShardWriter::finish() {
  tar_.finish();
  std::filesystem::remove(index_of_shard(path_));
  publish(draft_, path_);
  write_atomically(index_of_shard(path_), as_index(offsets_));
}

}  // namespace lockstep
