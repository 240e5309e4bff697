#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "mlperf/mllog.h"

// MLCommons writes its rules as snippets of Python. They are read here as a small language of
// expressions that has no loops, and can reach nothing but its Scope.

namespace lockstep::mlperf {

constexpr size_t kMaxSnippetTokens = 2000;

struct Expression {
  enum class Kind : uint8_t {
    literal,
    variable,  ///< `name` is s, v or ll.timestamp.
    list,
    dict,        ///< Keys and values alternate.
    item,        ///< container, key
    call,        ///< A method's first operand is its object.
    arithmetic,  ///< left, right
    comparison,  ///< A chain: `symbols` stand between the operands.
    logic,       ///< `name` is not, and or or.
    choice,      ///< value, condition, alternative
    assignment,  ///< s[key] = value
  };

  Kind kind = Kind::literal;
  std::string name;
  std::vector<Expression> operands;
  std::vector<std::string> symbols;
  Json value;
};

struct Snippet {
  std::string source;
  std::vector<Expression> statements;
};

/// Both throw InputError for syntax or names that they do not know, for more than
/// kMaxSnippetTokens tokens, and for nesting beyond kMaxNesting.
Snippet parse_statements(std::string_view source);
Snippet parse_condition(std::string_view source);

/// All that a snippet can read or change.
struct Scope {
  Json state = Json::object();        ///< `s`
  const Record* record = nullptr;     ///< `v` and `ll`
  std::vector<std::string> enqueued;  ///< Rule files that were asked for.
};

/// The value of the last statement. Throws Raised where Python would raise.
Json run_snippet(const Snippet& snippet, Scope& scope);

}  // namespace lockstep::mlperf
