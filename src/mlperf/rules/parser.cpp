#include <algorithm>
#include <array>
#include <optional>

#include "base/error.h"
#include "base/text.h"
#include "mlperf/rules/snippet.h"
#include "mlperf/rules/tokens.h"

namespace lockstep::mlperf {
namespace {

using Kind = Expression::Kind;

struct Signature {
  std::string_view name;
  size_t least_operands = 1;
  size_t most_operands = 1;
};

constexpr std::array kSignatures{Signature{"abs"},
                                 Signature{"int"},
                                 Signature{"is_integer"},
                                 Signature{"enqueue_config"},
                                 Signature{"math.ceil"},
                                 Signature{"math.floor"},
                                 Signature{"min", 2, 2},
                                 Signature{"max", 2, 2},
                                 Signature{".get", 2, 3},
                                 Signature{".update", 2, 2},
                                 Signature{".format", 1, kMaxSnippetTokens}};

/// Binary operators from the loosest to the tightest, below the comparisons.
const std::vector<std::vector<std::string_view>> kArithmeticLevels{
    {"|"}, {"&"}, {"+", "-"}, {"*", "/", "//", "%"}};

Expression constant(Json value) { return {.value = std::move(value)}; }

template <typename... Operands>
Expression operation(Kind kind, std::string name, Operands&&... operands) {
  Expression result{.kind = kind, .name = std::move(name)};
  (result.operands.push_back(std::forward<Operands>(operands)), ...);
  return result;
}

bool is_state(const Expression& expression) {
  return expression.kind == Kind::variable && expression.name == "s";
}

bool is_plain_format(const Expression& pattern) {
  if (!pattern.value.is_string()) return false;
  auto text = pattern.value.get<std::string>();
  for (size_t at = text.find("{}"); at != std::string::npos; at = text.find("{}", at)) {
    text.erase(at, 2);
  }
  return text.find_first_of("{}") == std::string::npos;
}

/// Recursive descent, with a function for each level of Python's precedence.
class SnippetParser {
 public:
  explicit SnippetParser(std::string_view source) : tokens_(split_into_tokens(source)) {
    if (tokens_.size() > kMaxSnippetTokens) {
      throw InputError("it has more than {} tokens", kMaxSnippetTokens);
    }
  }

  std::vector<Expression> statements() {
    std::vector<Expression> all;
    while (next().kind != Token::Kind::end) {
      if (take(";")) continue;
      all.push_back(statement());
      if (next().kind != Token::Kind::end) expect(";");
    }
    return all;
  }

 private:
  Expression statement() {
    Expression target = expression();
    if (!take("=")) return target;
    if (target.kind != Kind::item || !is_state(target.operands[0])) {
      throw InputError("only s[…] can be assigned to");
    }
    return operation(Kind::assignment, "=", std::move(target.operands[1]), expression());
  }

  Expression expression() {
    Expression value = disjunction();
    if (!take("if")) return value;
    Expression condition = disjunction();
    expect("else");
    return operation(Kind::choice, "if", std::move(value), std::move(condition),
                     nested(&SnippetParser::expression));
  }

  Expression disjunction() {
    Expression left = conjunction();
    while (take("or")) left = operation(Kind::logic, "or", std::move(left), conjunction());
    return left;
  }

  Expression conjunction() {
    Expression left = negation();
    while (take("and")) left = operation(Kind::logic, "and", std::move(left), negation());
    return left;
  }

  Expression negation() {
    if (take("not")) return operation(Kind::logic, "not", nested(&SnippetParser::negation));
    Expression chain = operation(Kind::comparison, "", arithmetic(0));
    while (const std::optional<std::string> symbol = take_comparator()) {
      chain.symbols.push_back(*symbol);
      const Expression& right = chain.operands.emplace_back(arithmetic(0));
      const bool is_singleton =
          right.kind == Kind::literal && (right.value.is_null() || right.value.is_boolean());
      if (symbol->starts_with("is") && !is_singleton) {
        throw InputError("`is` must be followed by None, True or False");
      }
    }
    return chain.symbols.empty() ? std::move(chain.operands[0]) : std::move(chain);
  }

  std::optional<std::string> take_comparator() {
    if (take("is")) return take("not") ? "is not" : "is";
    if (!take("not")) return take_any({"==", "!=", "<", "<=", ">", ">=", "in"});
    expect("in");
    return "not in";
  }

  Expression arithmetic(size_t level) {
    if (level == kArithmeticLevels.size()) return factor();
    Expression left = arithmetic(level + 1);
    while (const std::optional<std::string> symbol = take_any(kArithmeticLevels[level])) {
      left = operation(Kind::arithmetic, *symbol, std::move(left), arithmetic(level + 1));
    }
    return left;
  }

  Expression factor() {
    if (const std::optional<std::string> sign = take_any({"-", "+"})) {
      return operation(Kind::arithmetic, *sign, constant(0), nested(&SnippetParser::factor));
    }
    Expression base = atom();
    while (const std::optional<std::string> symbol = take_any({"[", "."})) {
      base = *symbol == "[" ? subscript(std::move(base)) : method(std::move(base));
    }
    if (!take("**")) return base;
    return operation(Kind::arithmetic, "**", std::move(base), nested(&SnippetParser::factor));
  }

  Expression subscript(Expression container) {
    Expression key = nested(&SnippetParser::expression);
    expect("]");
    return operation(Kind::item, "[]", std::move(container), std::move(key));
  }

  Expression method(Expression object) {
    const std::string name = "." + word();
    if (name == ".update" && !is_state(object)) throw InputError("only s can be updated");
    if (name == ".format" && !is_plain_format(object)) {
      throw InputError(".format needs a literal whose fields are all {{}}");
    }
    return with_arguments(operation(Kind::call, name, std::move(object)));
  }

  Expression with_arguments(Expression call) {
    const auto known = std::ranges::find(kSignatures, call.name, &Signature::name);
    if (known == kSignatures.end()) throw InputError("the name '{}' is not known", call.name);
    expect("(");
    read_items(call, ")");
    const size_t count = call.operands.size();
    if (count < known->least_operands || count > known->most_operands) {
      throw InputError("{} is not known with this many arguments", call.name);
    }
    return call;
  }

  Expression atom() {
    if (next().kind == Token::Kind::literal) return constant(tokens_[at_++].value);
    if (take("(")) {
      Expression inside = nested(&SnippetParser::expression);
      expect(")");
      return inside;
    }
    if (const std::optional<std::string> bracket = take_any({"[", "{"})) {
      Expression container{.kind = *bracket == "[" ? Kind::list : Kind::dict};
      read_items(container, *bracket == "[" ? "]" : "}");
      return container;
    }
    std::string name = word();
    if (name == "None") return constant(nullptr);
    if (name == "True" || name == "False") return constant(name == "True");
    if ((name == "ll" || name == "math") && take(".")) name += "." + word();
    if (name == "s" || name == "v" || name == "ll.timestamp") return {Kind::variable, name};
    return with_arguments({Kind::call, name});
  }

  void read_items(Expression& parent, std::string_view closing) {
    while (!take(closing)) {
      const Expression& item = parent.operands.emplace_back(nested(&SnippetParser::expression));
      if (parent.kind == Kind::dict) {
        if (!item.value.is_string()) throw InputError("a dict's keys must be literal strings");
        expect(":");
        parent.operands.push_back(nested(&SnippetParser::expression));
      }
      if (next().text != closing) expect(",");
    }
  }

  Expression nested(Expression (SnippetParser::*level)()) {
    if (++depth_ > kMaxNesting) throw InputError("it nests deeper than {} levels", kMaxNesting);
    Expression result = (this->*level)();
    --depth_;
    return result;
  }

  const Token& next() const { return tokens_[at_]; }

  bool take(std::string_view text) {
    if (next().text != text) return false;
    ++at_;
    return true;
  }

  std::optional<std::string> take_any(const std::vector<std::string_view>& texts) {
    if (std::ranges::find(texts, next().text) == texts.end()) return std::nullopt;
    return tokens_[at_++].text;
  }

  void expect(std::string_view text) {
    if (!take(text)) refuse_next();
  }

  std::string word() {
    if (next().kind != Token::Kind::word) refuse_next();
    return tokens_[at_++].text;
  }

  [[noreturn]] void refuse_next() const {
    if (next().kind == Token::Kind::end) throw InputError("it ends too early");
    throw InputError("'{}' is not known in this place", next().text);
  }

  std::vector<Token> tokens_;
  size_t at_ = 0;
  int depth_ = 0;
};

}  // namespace

Snippet parse_statements(std::string_view source) {
  source = without_blanks(source);
  return {std::string(source), SnippetParser(source).statements()};
}

Snippet parse_condition(std::string_view source) {
  Snippet snippet = parse_statements(source);
  if (snippet.statements.size() != 1 || snippet.statements[0].kind == Kind::assignment) {
    throw InputError("a check must be one expression");
  }
  return snippet;
}

}  // namespace lockstep::mlperf
