#include "formats/zip.h"

#include <ATen/Parallel.h>
#include <zlib.h>

#include <algorithm>
#include <utility>
#include <vector>

#include "base/error.h"
#include "formats/byte_cursor.h"

namespace lockstep {
namespace {

constexpr uint32_t kLocalHeader = 0x04034b50;
constexpr uint32_t kDataDescriptor = 0x08074b50;
constexpr uint32_t kDirectoryEntry = 0x02014b50;
constexpr uint32_t kWideEnd = 0x06064b50;
constexpr uint32_t kWideEndLocator = 0x07064b50;
constexpr uint32_t kArchiveEnd = 0x06054b50;
constexpr size_t kArchiveEndBytes = 22;
constexpr size_t kLocatorBytes = 20;

// "Wide" is ZIP64: a field with all bits set has its value in 64 bits elsewhere.
constexpr uint32_t kSeeWide = 0xffffffff;
constexpr uint16_t kWideField = 1;
constexpr uint16_t kWideVersion = 45;
constexpr uint16_t kPaddingField = 0x4246;  // PyTorch's choice.
constexpr uint64_t kMemberAlignment = 64;

/// Version needed, flags (UTF-8; the CRC and sizes follow the data), no compression, 1980-01-01.
std::string member_traits() {
  return packed_bytes(kWideVersion, uint16_t{0x0808}, uint16_t{0}, uint16_t{0}, uint16_t{0x21});
}

void require_signature(ByteCursor& cursor, uint32_t signature) {
  if (cursor.number<uint32_t>() == signature) return;
  throw InputError("its zip archive is damaged at byte {}", cursor.position() - sizeof signature);
}

struct ZipDirectory {
  uint64_t members = 0;
  uint64_t offset = 0;
};

ZipDirectory find_zip_directory(std::span<const std::byte> archive) {
  if (ByteCursor(archive).number<uint32_t>() != kLocalHeader) {
    throw InputError("it is not a zip archive, which `torch.save` has written since PyTorch 1.6");
  }
  const size_t end = archive.size() - std::min(archive.size(), kArchiveEndBytes);
  ByteCursor narrow(archive, end);
  if (narrow.number<uint32_t>() != kArchiveEnd) {
    throw InputError("its zip archive has no end, so it is truncated");
  }
  ByteCursor locator(archive, end - std::min(end, kLocatorBytes));
  if (locator.number<uint32_t>() != kWideEndLocator) {
    narrow.take(6);  // Disks.
    const auto members = narrow.number<uint16_t>();
    narrow.take(4);  // The directory's size.
    return {members, narrow.number<uint32_t>()};
  }
  locator.take(4);  // Disk.
  ByteCursor wide(archive, locator.number<uint64_t>());
  require_signature(wide, kWideEnd);
  wide.take(28);  // Its size, versions and disks.
  const auto members = wide.number<uint64_t>();
  wide.take(8);  // The directory's size.
  return {members, wide.number<uint64_t>()};
}

void read_wide_fields(ByteCursor extra, std::initializer_list<uint64_t*> fields) {
  while (extra.remaining() > 0) {
    const auto id = extra.number<uint16_t>();
    ByteCursor values(extra.take(extra.number<uint16_t>()));
    if (id != kWideField) continue;
    for (uint64_t* field : fields) {
      if (*field == kSeeWide) *field = values.number<uint64_t>();
    }
  }
}

std::pair<std::string, ZipMember> read_zip_member(std::span<const std::byte> archive,
                                                  ByteCursor& directory) {
  require_signature(directory, kDirectoryEntry);
  directory.take(6);  // Versions and flags.
  const auto compression = directory.number<uint16_t>();
  directory.take(4);  // Time and date.
  const auto crc = directory.number<uint32_t>();
  uint64_t stored_size = directory.number<uint32_t>();
  uint64_t size = directory.number<uint32_t>();
  const auto name_length = directory.number<uint16_t>();
  const auto extra_length = directory.number<uint16_t>();
  const auto comment_length = directory.number<uint16_t>();
  directory.take(8);  // Disk and attributes.
  uint64_t header_offset = directory.number<uint32_t>();
  std::string name(directory.text(name_length));
  read_wide_fields(ByteCursor(directory.take(extra_length)), {&size, &stored_size, &header_offset});
  directory.take(comment_length);
  if (compression != 0 || stored_size != size) {
    throw InputError("its member '{}' is compressed; save it again with `torch.save`", name);
  }

  ByteCursor local(archive, header_offset);
  require_signature(local, kLocalHeader);
  local.take(22);  // What the directory has said.
  const auto local_name_length = local.number<uint16_t>();
  local.take(local_name_length + local.number<uint16_t>());
  return {std::move(name), ZipMember{local.take(size), crc}};
}

}  // namespace

uint32_t zip_crc(std::span<const std::byte> bytes, uint32_t so_far) {
  constexpr size_t kBlockBytes = 256 << 10;
  const auto block = [&](size_t index) {
    const std::span<const std::byte> rest = bytes.subspan(index * kBlockBytes);
    return rest.first(std::min(kBlockBytes, rest.size()));
  };
  std::vector<uLong> crcs((bytes.size() + kBlockBytes - 1) / kBlockBytes);
  at::parallel_for(0, std::ssize(crcs), 1, [&](int64_t begin, int64_t end) {
    for (int64_t index = begin; index < end; ++index) {
      const std::span<const std::byte> own = block(index);
      crcs[index] = crc32_z(0, reinterpret_cast<const Bytef*>(own.data()), own.size());
    }
  });
  for (size_t index = 0; index < crcs.size(); ++index) {
    so_far = crc32_combine(so_far, crcs[index], std::ssize(block(index)));
  }
  return so_far;
}

std::map<std::string, ZipMember> read_zip(std::span<const std::byte> archive) {
  const ZipDirectory found = find_zip_directory(archive);
  ByteCursor directory(archive, found.offset);
  std::map<std::string, ZipMember> members;
  for (uint64_t index = 0; index < found.members; ++index) {
    members.insert(read_zip_member(archive, directory));
  }
  return members;
}

// Every size and offset is written wide, so that small archives exercise the code of large ones.
void ZipWriter::begin_member(std::string name) {
  end_member();
  member_ = {.name = std::move(name), .header_offset = position()};
  const std::string start =
      packed_bytes(kLocalHeader) + member_traits() +
      packed_bytes(uint32_t{0}, kSeeWide, kSeeWide, static_cast<uint16_t>(member_.name.size()));
  const std::string sizes = packed_bytes(kWideField, uint16_t{16}, uint64_t{0}, uint64_t{0});
  const size_t extra_bytes = sizes.size() + (2 * sizeof(uint16_t));
  const uint64_t unpadded =
      position() + start.size() + sizeof(uint16_t) + member_.name.size() + extra_bytes;
  const auto padding = static_cast<uint16_t>(-unpadded % kMemberAlignment);
  pending_ += start + packed_bytes(static_cast<uint16_t>(extra_bytes + padding)) + member_.name +
              sizes + packed_bytes(kPaddingField, padding) + std::string(padding, 'Z');
}

void ZipWriter::write(std::span<const std::byte> bytes) {
  constexpr size_t kMostPending = 64 << 10;
  member_.crc = zip_crc(bytes, member_.crc);
  member_.size += bytes.size();
  if (pending_.size() + bytes.size() <= kMostPending) {
    pending_.append(reinterpret_cast<const char*>(bytes.data()), bytes.size());
    return;
  }
  flush();
  file_.write(bytes);
  written_ += bytes.size();
}

void ZipWriter::end_member() {
  if (member_.name.empty()) return;
  const auto [name, header_offset, size, crc] = std::exchange(member_, {});
  pending_ += packed_bytes(kDataDescriptor, crc, size, size);
  const std::string extra = packed_bytes(kWideField, uint16_t{24}, size, size, header_offset);
  // No comment, disk or attributes.
  const std::string unused(10, '\0');
  directory_ += packed_bytes(kDirectoryEntry, kWideVersion) + member_traits() +
                packed_bytes(crc, kSeeWide, kSeeWide, static_cast<uint16_t>(name.size()),
                             static_cast<uint16_t>(extra.size())) +
                unused + packed_bytes(kSeeWide) + name + extra;
  ++members_;
}

int64_t ZipWriter::finish() {
  end_member();
  const uint64_t directory_offset = position();
  pending_ += directory_;
  const uint64_t wide_end = position();
  pending_ += packed_bytes(kWideEnd, uint64_t{44}, kWideVersion, kWideVersion, uint64_t{0},
                           members_, members_, uint64_t{directory_.size()}, directory_offset);
  pending_ += packed_bytes(kWideEndLocator, uint32_t{0}, wide_end, uint32_t{1});
  pending_ += packed_bytes(kArchiveEnd, uint32_t{0}, kSeeWide, kSeeWide, kSeeWide, uint16_t{0});
  flush();
  return static_cast<int64_t>(written_);
}

void ZipWriter::flush() {
  file_.write(pending_);
  written_ += pending_.size();
  pending_.clear();
}

}  // namespace lockstep
