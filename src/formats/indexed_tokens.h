#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "base/files.h"
#include "formats/buffered_file.h"

// Megatron's indexed dataset. PREFIX.bin holds token ids, and PREFIX.idx says where each sequence
// lies and which sequences make a document.

namespace lockstep {

/// The values are those of the index's header.
enum class TokenType : uint8_t { u8 = 1, i8, i16, i32, i64, f64, f32, u16 };

Path bin_file(const Path& prefix);
Path idx_file(const Path& prefix);

/// A memory-mapped pair. Opening checks that every sequence lies inside the .bin file.
class IndexedTokens {
 public:
  explicit IndexedTokens(const Path& prefix);

  const Path& prefix() const { return prefix_; }
  int64_t sequences() const { return sequences_; }
  int64_t documents() const { return documents_; }
  int64_t tokens() const { return tokens_; }

  int64_t length(int64_t sequence) const { return number_at<int32_t>(lengths_, sequence); }

  /// `document` may be `documents()`.
  int64_t first_sequence(int64_t document) const { return number_at<int64_t>(starts_, document); }

  /// Where the sequence starts in the .bin file, in tokens.
  int64_t position(int64_t sequence) const;

  /// Fills `ids` from this position of the .bin file on.
  void read(int64_t position, std::span<int64_t> ids) const;

  /// Drops the pages of the .bin file from this process's resident set.
  void release_pages() const { bin_.release_pages(); }

 private:
  void read_header();
  void check_entries();

  Path prefix_;
  MappedFile idx_;
  MappedFile bin_;
  TokenType type_ = TokenType::u16;
  int64_t token_bytes_ = 0;
  int64_t sequences_ = 0;
  int64_t documents_ = 0;
  int64_t tokens_ = 0;
  std::span<const std::byte> lengths_;
  std::span<const std::byte> offsets_;
  std::span<const std::byte> starts_;
};

/// Writes the index of documents that lie back to back. Each is one sequence, or several when it
/// has more tokens than the index's 32-bit lengths can count.
void write_index(const Path& prefix, TokenType type, std::span<const int64_t> document_lengths);

/// Writes a pair in flat memory. Ids take 16 bits each until one needs more, and then 32.
class IndexedTokensWriter {
 public:
  explicit IndexedTokensWriter(Path prefix);

  void append(std::span<const int32_t> ids);
  void end_document();
  void finish();

 private:
  void widen();

  Path prefix_;
  TokenType type_ = TokenType::u16;
  BufferedFile bin_;
  BufferedFile lengths_;
  int64_t open_length_ = 0;
};

}  // namespace lockstep
