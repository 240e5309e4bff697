#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <variant>
#include <vector>

#include "base/files.h"
#include "recipe/node.h"

namespace lockstep::data {

/// A text document, or one part of a long one.
struct TextPart {
  std::string text;
  std::string context;  ///< The end of the part before, so that the seam changes no token.
  bool is_last = true;
};

struct Conversation {
  Json messages;  ///< In OpenAI's spelling, each with a string as its content.
  Json tools;     ///< Null when there are none.
};

struct Tokens {
  std::vector<int32_t> ids;
  std::vector<int32_t> labels;  ///< Unshifted, kNoTarget for none. Empty: the ids themselves.
};

using Content = std::variant<TextPart, Conversation, Tokens>;

struct Record {
  Content content;
  int64_t line = 0;  ///< 0 in a file that has no rows.
};

/// "file:line", or "file" for line 0.
std::string place_of(const Path& file, int64_t line);

/// Tells which kind of row an object is, and reads it.
class RowParser {
 public:
  /// `columns` maps our names to the file's.
  explicit RowParser(std::map<std::string, std::string> columns);

  /// Throws InputError, to which the caller adds the place.
  Content parse(const Json& row);

  /// Every column that `parse` may look at.
  std::vector<std::string> wanted_columns() const;

  /// Those of our names whose mapped column has been read from some row.
  const std::set<std::string>& mapped_columns_read() const { return mapped_columns_read_; }

 private:
  /// A row without the mapped column is read by our own name, so that sources can differ.
  std::string column_of(const Json& row, const std::string& name) const;
  bool is_mapped(const Json& row, const std::string& name) const;
  const Json* take(const Json& row, const std::string& name);
  const Json& require(const Json& row, const std::string& name);

  std::string kind_of(const Json& row) const;
  Tokens parse_tokens(const Json& row);
  Conversation parse_conversation(const Json& row, const std::string& kind);

  std::map<std::string, std::string> columns_;
  std::set<std::string> mapped_columns_read_;
};

}  // namespace lockstep::data
