#include "formats/tar.h"

#include "base/error.h"

#ifdef LOCKSTEP_ARCHIVE

#include <archive.h>
#include <archive_entry.h>

namespace lockstep {
namespace {

using Archive = std::unique_ptr<archive, decltype(&archive_free)>;

std::string_view cause_in(archive* handle) {
  const char* cause = archive_error_string(handle);
  return cause != nullptr ? cause : "unknown fault";
}

/// A warning is about a name that the locale cannot spell, and whose bytes are then kept.
bool went_well(la_ssize_t status) { return status >= ARCHIVE_OK || status == ARCHIVE_WARN; }

void require_read(archive* reader, la_ssize_t status) {
  if (!went_well(status)) throw InputError("{}", cause_in(reader));
}

Archive tar_reader() {
  Archive reader(archive_read_new(), archive_free);
  require_read(reader.get(), archive_read_support_format_tar(reader.get()));
  return reader;
}

/// Null at the end.
archive_entry* next_regular_file(archive* reader) {
  for (archive_entry* entry = nullptr;;) {
    const int status = archive_read_next_header(reader, &entry);
    if (status == ARCHIVE_EOF) return nullptr;
    require_read(reader, status);
    if (archive_entry_filetype(entry) == AE_IFREG) return entry;
  }
}

const char* name_in(archive_entry* entry) {
  const char* name = archive_entry_pathname(entry);
  if (name == nullptr) throw InputError("a member has no readable name");
  return name;
}

}  // namespace

struct TarWriter::State {
  static constexpr size_t kBufferBytes = size_t{1} << 20;

  explicit State(const Path& where) : path(where), file(where) {}

  static la_ssize_t take(archive* /*writer*/, void* self, const void* bytes, size_t count) {
    static_cast<State*>(self)->buffer.append(static_cast<const char*>(bytes), count);
    return static_cast<la_ssize_t>(count);
  }

  void require(la_ssize_t status) const {
    if (went_well(status)) return;
    throw Error("cannot write {}: {}", path.string(), cause_in(writer.get()));
  }

  void flush() {
    file.write(buffer);
    flushed += buffer.size();
    buffer.clear();
  }

  Path path;
  OutputFile file;
  uint64_t flushed = 0;
  std::string buffer;  ///< libarchive writes only here, so no exception has to pass through it.
  Archive writer{archive_write_new(), archive_free};
};

TarWriter::TarWriter(const Path& path) : state_(std::make_unique<State>(path)) {
  archive* writer = state_->writer.get();
  state_->require(archive_write_set_format_pax_restricted(writer));
  state_->require(archive_write_set_bytes_per_block(writer, 0));
  state_->require(archive_write_open(writer, state_.get(), nullptr, State::take, nullptr));
}

TarWriter::~TarWriter() = default;

uint64_t TarWriter::offset() const { return state_->flushed + state_->buffer.size(); }

void TarWriter::add(const std::string& name, std::string_view content) {
  constexpr mode_t kPermissions = 0644;
  const std::unique_ptr<archive_entry, decltype(&archive_entry_free)> entry(archive_entry_new(),
                                                                            archive_entry_free);
  archive_entry_set_pathname(entry.get(), name.c_str());
  archive_entry_set_filetype(entry.get(), AE_IFREG);
  archive_entry_set_perm(entry.get(), kPermissions);
  archive_entry_set_size(entry.get(), std::ssize(content));
  archive* writer = state_->writer.get();
  state_->require(archive_write_header(writer, entry.get()));
  state_->require(archive_write_data(writer, content.data(), content.size()));
  state_->require(archive_write_finish_entry(writer));
  if (state_->buffer.size() >= State::kBufferBytes) state_->flush();
}

void TarWriter::finish() {
  state_->require(archive_write_close(state_->writer.get()));
  state_->flush();
  state_->file.sync();
}

uint64_t list_tar(const Descriptor& file,
                  const std::function<void(std::string_view name, uint64_t offset)>& visit) {
  constexpr size_t kBytesInARead = 4096;
  const Archive reader = tar_reader();
  require_read(reader.get(), archive_read_open_fd(reader.get(), file.number(), kBytesInARead));
  while (archive_entry* entry = next_regular_file(reader.get())) {
    visit(name_in(entry), archive_read_header_position(reader.get()));
  }
  return archive_read_header_position(reader.get());
}

std::vector<TarMember> read_tar_members(std::string_view stretch) {
  const Archive reader = tar_reader();
  require_read(reader.get(),
               archive_read_open_memory(reader.get(), stretch.data(), stretch.size()));
  std::vector<TarMember> members;
  int64_t room = std::ssize(stretch);
  while (archive_entry* entry = next_regular_file(reader.get())) {
    TarMember& member = members.emplace_back(name_in(entry));
    const int64_t size = archive_entry_size(entry);
    if (size < 0 || size > room) throw InputError("{} is cut short", member.name);
    room -= size;
    member.content.resize(size);
    const la_ssize_t count = archive_read_data(reader.get(), member.content.data(), size);
    if (count != size) throw InputError("{} is cut short", member.name);
  }
  return members;
}

}  // namespace lockstep

#else

namespace lockstep {
namespace {

[[noreturn]] void refuse_tar() {
  throw Error("this build cannot read or write tar files; build with -DLOCKSTEP_ARCHIVE=ON");
}

}  // namespace

struct TarWriter::State {};

TarWriter::TarWriter(const Path& /*path*/) { refuse_tar(); }
TarWriter::~TarWriter() = default;
uint64_t TarWriter::offset() const { refuse_tar(); }
void TarWriter::add(const std::string& /*name*/, std::string_view /*content*/) { refuse_tar(); }
void TarWriter::finish() { refuse_tar(); }

uint64_t list_tar(const Descriptor& /*file*/,
                  const std::function<void(std::string_view name, uint64_t offset)>& /*visit*/) {
  refuse_tar();
}

std::vector<TarMember> read_tar_members(std::string_view /*stretch*/) { refuse_tar(); }

}  // namespace lockstep

#endif
