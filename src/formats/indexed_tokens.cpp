#include "formats/indexed_tokens.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <type_traits>

#include "base/error.h"

namespace lockstep {
namespace {

constexpr std::string_view kMagic{"MMIDIDX\0\0", 9};
constexpr uint64_t kVersion = 1;
constexpr size_t kVersionAt = 9;
constexpr size_t kTypeAt = 17;
constexpr size_t kCountsAt = 18;
constexpr size_t kHeaderBytes = 34;
constexpr int64_t kLongestSequence = std::numeric_limits<int32_t>::max();

/// Calls `action` with a zero of the C++ type that holds such tokens.
template <typename Action>
auto with_type(TokenType type, const Action& action) {
  switch (type) {
    case TokenType::u8: return action(uint8_t{});
    case TokenType::i8: return action(int8_t{});
    case TokenType::i16: return action(int16_t{});
    case TokenType::i32: return action(int32_t{});
    case TokenType::i64: return action(int64_t{});
    case TokenType::f64: return action(double{});
    case TokenType::f32: return action(float{});
    case TokenType::u16: break;
  }
  return action(uint16_t{});
}

int64_t bytes_of(TokenType type) {
  return with_type(type, [](auto zero) { return static_cast<int64_t>(sizeof zero); });
}

int64_t sequences_for(int64_t document_length) {
  return std::max<int64_t>(1, (document_length + kLongestSequence - 1) / kLongestSequence);
}

template <typename Action>
void for_each_sequence(std::span<const int64_t> document_lengths, const Action& action) {
  for (const int64_t length : document_lengths) {
    for (int64_t part = 0; part < sequences_for(length); ++part) {
      action(std::min(kLongestSequence, length - (part * kLongestSequence)));
    }
  }
}

void require_whole(double token, int64_t position, const Path& file) {
  if (token == std::floor(token) && std::abs(token) <= std::numeric_limits<int32_t>::max()) return;
  throw InputError(
      "token {} of {} is {}, which is no id; the file is damaged, or its index names "
      "the wrong type",
      position, file.string(), token);
}

Path lengths_file(const Path& prefix) { return prefix.string() + ".lengths"; }

}  // namespace

Path bin_file(const Path& prefix) { return prefix.string() + ".bin"; }
Path idx_file(const Path& prefix) { return prefix.string() + ".idx"; }

IndexedTokens::IndexedTokens(const Path& prefix)
    : prefix_(prefix), idx_(idx_file(prefix)), bin_(bin_file(prefix)) {
  read_header();
  check_entries();
}

void IndexedTokens::read_header() {
  const std::span<const std::byte> bytes = idx_.bytes();
  const std::string name = idx_.path().string();
  if (bytes.size() < kHeaderBytes || std::memcmp(bytes.data(), kMagic.data(), kMagic.size()) != 0) {
    throw InputError("{} is not a Megatron index, which starts with MMIDIDX", name);
  }
  if (const auto version = number_at<uint64_t>(bytes.subspan(kVersionAt), 0); version != kVersion) {
    throw InputError("{} has version {}; only version {} can be read", name, version, kVersion);
  }
  type_ = static_cast<TokenType>(bytes[kTypeAt]);
  if (type_ < TokenType::u8 || type_ > TokenType::u16) {
    throw InputError("{} has the unknown token type {}", name, static_cast<int>(type_));
  }
  token_bytes_ = bytes_of(type_);
  const auto sequences = number_at<uint64_t>(bytes.subspan(kCountsAt), 0);
  const auto starts = number_at<uint64_t>(bytes.subspan(kCountsAt), 1);
  const std::span<const std::byte> arrays = bytes.subspan(kHeaderBytes);
  if (std::max(sequences, starts) > arrays.size() ||
      (12 * sequences) + (8 * starts) > arrays.size()) {
    throw InputError("{} is cut short: {} bytes cannot list {} sequences; copy it again", name,
                     bytes.size(), sequences);
  }
  sequences_ = static_cast<int64_t>(sequences);
  documents_ = std::max<int64_t>(0, static_cast<int64_t>(starts) - 1);
  lengths_ = arrays.first(4 * sequences);
  offsets_ = arrays.subspan(4 * sequences, 8 * sequences);
  starts_ = arrays.subspan(12 * sequences, 8 * starts);
}

void IndexedTokens::check_entries() {
  const auto size = static_cast<int64_t>(bin_.bytes().size());
  for (int64_t sequence = 0; sequence < sequences_; ++sequence) {
    const auto offset = number_at<int64_t>(offsets_, sequence);
    const int64_t count = length(sequence);
    if (count < 0 || offset < 0 || offset % token_bytes_ != 0 ||
        offset > size - (count * token_bytes_)) {
      throw InputError(
          "{} puts sequence {}, of {} tokens, at byte {} of {}, which has {} bytes; one of the two "
          "files is cut short or damaged",
          idx_.path().string(), sequence, count, offset, bin_.path().string(), size);
    }
    tokens_ += count;
  }
}

int64_t IndexedTokens::position(int64_t sequence) const {
  return number_at<int64_t>(offsets_, sequence) / token_bytes_;
}

void IndexedTokens::read(int64_t position, std::span<int64_t> ids) const {
  with_type(type_, [&]<typename Stored>(Stored /*zero*/) {
    for (int64_t& id : ids) {
      const auto stored = number_at<Stored>(bin_.bytes(), position);
      if constexpr (std::is_floating_point_v<Stored>) require_whole(stored, position, bin_.path());
      // NOLINTNEXTLINE(bugprone-signed-char-misuse): tokens of type i8 are numbers.
      id = static_cast<int64_t>(stored);
      ++position;
    }
  });
}

void write_index(const Path& prefix, TokenType type, std::span<const int64_t> document_lengths) {
  uint64_t sequences = 0;
  for_each_sequence(document_lengths, [&](int64_t /*length*/) { ++sequences; });
  BufferedFile file(idx_file(prefix));
  for (const char letter : kMagic) file.put(letter);
  file.put(kVersion);
  file.put(type);
  file.put(sequences);
  file.put<uint64_t>(document_lengths.size() + 1);
  for_each_sequence(document_lengths,
                    [&](int64_t length) { file.put(static_cast<int32_t>(length)); });
  int64_t offset = 0;
  for_each_sequence(document_lengths, [&](int64_t length) {
    file.put(offset);
    offset += length * bytes_of(type);
  });
  int64_t first_sequence = 0;
  file.put(first_sequence);
  for (const int64_t length : document_lengths) {
    first_sequence += sequences_for(length);
    file.put(first_sequence);
  }
  file.finish();
}

IndexedTokensWriter::IndexedTokensWriter(Path prefix)
    : prefix_(std::move(prefix)), bin_(bin_file(prefix_)), lengths_(lengths_file(prefix_)) {}

void IndexedTokensWriter::append(std::span<const int32_t> ids) {
  for (const int32_t id : ids) {
    if (type_ == TokenType::u16 && !std::in_range<uint16_t>(id)) widen();
    if (type_ == TokenType::u16) {
      bin_.put(static_cast<uint16_t>(id));
    } else {
      bin_.put(id);
    }
  }
  open_length_ += std::ssize(ids);
}

void IndexedTokensWriter::end_document() { lengths_.put(std::exchange(open_length_, 0)); }

void IndexedTokensWriter::finish() {
  bin_.finish();
  lengths_.finish();
  const MappedFile lengths(lengths_file(prefix_));
  std::filesystem::remove(lengths.path());
  write_index(prefix_, type_,
              {reinterpret_cast<const int64_t*>(lengths.bytes().data()),
               lengths.bytes().size() / sizeof(int64_t)});
}

void IndexedTokensWriter::widen() {
  bin_.finish();
  const MappedFile narrow(bin_file(prefix_));
  std::filesystem::remove(narrow.path());
  bin_ = BufferedFile(narrow.path());
  for (int64_t index = 0; index < std::ssize(narrow.bytes()) / 2; ++index) {
    bin_.put<int32_t>(number_at<uint16_t>(narrow.bytes(), index));
  }
  type_ = TokenType::i32;
}

}  // namespace lockstep
