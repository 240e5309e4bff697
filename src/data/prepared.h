#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "base/files.h"
#include "data/record.h"
#include "formats/indexed_tokens.h"

// A prepared folder holds tokenised documents, whatever the length of the rows made from them:
//   manifest.json
//   tokens.bin, tokens.idx  Megatron's pair
//   tokens.kinds            a DocumentKind for each document
//   tokens.mask             only if some token is not its own label: 32 bits for each token

namespace lockstep::data {

constexpr int kPreparedVersion = 1;

enum class DocumentKind : uint8_t {
  text,     ///< Cut into as many samples as it takes.
  example,  ///< One sample, truncated if need be.
};

/// An id or label, and where it was read.
struct SeenId {
  int64_t id = -1;
  std::string file;
  int64_t line = 0;
};

struct Manifest {
  std::vector<std::string> inputs;
  int64_t documents = 0;
  int64_t tokens = 0;
  int64_t unlabelled_tokens = 0;
  std::string tokenizer;              ///< Empty if nothing was tokenised.
  std::string tokenizer_fingerprint;  ///< Likewise.
  std::string loss_on;                ///< `replies` or `all`; empty if there is no conversation.
  std::set<std::string> mapped_columns;
  SeenId largest_id;
  std::string checksum;  ///< Of all tokens and labels. A manifest may lack it.
};

Json to_json(const Manifest& manifest);

bool is_prepared_folder(const Path& folder);

/// The prefix of a prepared folder's .bin and .idx files.
Path tokens_prefix(const Path& folder);

/// The loss mask that lies beside a prefix, if it has one.
Path mask_file(const Path& prefix);

/// A run of tokens in the .bin file.
struct Document {
  int64_t position = 0;
  int64_t length = 0;
  DocumentKind kind = DocumentKind::text;
};

/// A prepared folder, memory-mapped. Throws InputError if its files disagree.
class PreparedData {
 public:
  explicit PreparedData(const Path& folder);

  const Manifest& manifest() const { return manifest_; }
  const IndexedTokens& tokens() const { return tokens_; }
  Document document(int64_t index) const;

  /// The unshifted labels from this position on.
  void read_labels(int64_t position, std::span<int64_t> labels) const;

  /// How many of the `count` tokens from this position on have a label.
  int64_t count_labels(int64_t position, int64_t count) const;

 private:
  [[noreturn]] void fail_as_damaged() const;

  Manifest manifest_;
  IndexedTokens tokens_;
  MappedFile kinds_;
  std::optional<MappedFile> mask_;
};

/// Fills a folder in flat memory.
class PreparedWriter {
 public:
  explicit PreparedWriter(Path folder);

  /// Adds to the open document.
  void append(const Tokens& tokens, const Path& file, int64_t line);
  void end_document(DocumentKind kind);

  /// The writer keeps the counts and the largest id; the caller fills in the rest.
  Manifest& manifest() { return manifest_; }
  void finish();

 private:
  void append_mask(const Tokens& tokens);

  Path folder_;
  Manifest manifest_;
  IndexedTokensWriter tokens_;
  BufferedFile kinds_;
  std::optional<BufferedFile> mask_;
};

}  // namespace lockstep::data
