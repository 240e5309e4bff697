#include <cmath>

#include "base/text.h"
#include "mlperf/rules/snippet.h"
#include "mlperf/rules/values.h"

namespace lockstep::mlperf {
namespace {

/// A snippet runs for every record, so one that doubled a value of `s` would soon fill the memory.
void store(Scope& scope, const Json& key, Json value) {
  constexpr size_t kMostBytes = 10'000;
  if (!key.is_string()) throw Raised("the key {} is no string", shown(key));
  Json state = scope.state;
  state[key.get<std::string>()] = std::move(value);
  if (to_python_json(state).size() > kMostBytes)
    throw Raised("s would exceed {} bytes", kMostBytes);
  scope.state = std::move(state);
}

Json formatted(const std::vector<Json>& operands) {
  auto text = operands[0].get<std::string>();
  size_t used = 0;
  for (size_t at = text.find("{}"); at != std::string::npos; at = text.find("{}", at)) {
    if (++used == operands.size()) throw Raised("{} lacks an argument", shown(operands[0]));
    const Json& value = operands[used];
    const std::string field = value.is_string() ? value.get<std::string>() : to_python_json(value);
    text.replace(at, 2, field);
    at += field.size();
  }
  return text;
}

Json truncated(const Json& value) {
  if (value.is_number_integer()) return value;
  if (!value.is_string()) return as_whole(std::trunc(as_real(value)));
  if (const auto number = number_spelt<int64_t>(value.get<std::string>())) return *number;
  throw Raised("{} is no whole number", shown(value));
}

Json call_on_numbers(const std::string& name, const std::vector<Json>& operands) {
  const Json& first = operands[0];
  if (name == "min" || name == "max") {
    return compare(name == "min" ? "<" : ">", operands[1], first) ? operands[1] : first;
  }
  if (name == "int") return truncated(first);
  const double number = as_real(first);
  if (name == "abs") return calculate(number < 0 ? "-" : "+", 0, first);
  if (name == "math.ceil") return as_whole(std::ceil(number));
  if (name == "math.floor") return as_whole(std::floor(number));
  constexpr double kIsIntegerTolerance = 1e-5;
  return std::abs(as_real(as_whole(std::round(number))) - number) < kIsIntegerTolerance;
}

Json call_function(const std::string& name, const std::vector<Json>& operands, Scope& scope) {
  if (name == ".format") return formatted(operands);
  if (name == "enqueue_config") {
    if (!operands[0].is_string()) throw Raised("{} is no file's name", shown(operands[0]));
    scope.enqueued.push_back(operands[0].get<std::string>());
    return nullptr;
  }
  if (!name.starts_with('.')) return call_on_numbers(name, operands);
  const Json& dict = operands[name == ".get" ? 0 : 1];
  if (!dict.is_object()) throw Raised("{} is no dict", shown(dict));
  if (name == ".update") {
    for (const auto& [key, value] : dict.items()) store(scope, key, value);
    return nullptr;
  }
  if (compare("in", operands[1], dict)) return item_of(dict, operands[1]);
  return operands.size() > 2 ? operands[2] : Json();
}

class Interpreter {
 public:
  explicit Interpreter(Scope& scope) : scope_(scope) {}

  Json value_of(const Expression& expression) {
    const std::vector<Expression>& operands = expression.operands;
    switch (expression.kind) {
      case Expression::Kind::literal: return expression.value;
      case Expression::Kind::variable: return variable(expression.name);
      case Expression::Kind::comparison: return holds(expression);
      case Expression::Kind::logic: return logic(expression);
      case Expression::Kind::choice:
        return value_of(operands[is_true(value_of(operands[1])) ? 0 : 2]);
      default: break;
    }
    std::vector<Json> values;
    values.reserve(operands.size());
    for (const Expression& operand : operands) values.push_back(value_of(operand));
    return apply(expression, values);
  }

 private:
  /// The kinds that take the value of every operand.
  Json apply(const Expression& expression, const std::vector<Json>& values) {
    switch (expression.kind) {
      case Expression::Kind::item: return item_of(values[0], values[1]);
      case Expression::Kind::call: return call_function(expression.name, values, scope_);
      case Expression::Kind::arithmetic: return calculate(expression.name, values[0], values[1]);
      case Expression::Kind::assignment: store(scope_, values[0], values[1]); return nullptr;
      case Expression::Kind::dict: return dict_of(values);
      default: return values;
    }
  }

  static Json dict_of(const std::vector<Json>& values) {
    Json dict = Json::object();
    for (size_t at = 0; at < values.size(); at += 2) {
      dict[values[at].get<std::string>()] = values[at + 1];
    }
    return dict;
  }

  Json variable(const std::string& name) const {
    if (name == "s") return scope_.state;
    const Record* record = scope_.record;
    if (record == nullptr) throw Raised("{} is defined only in a KEY's rules", name);
    if (name == "v") return {{"value", record->value}, {"metadata", record->metadata}};
    return record->time_ms;
  }

  bool holds(const Expression& chain) {
    Json left = value_of(chain.operands[0]);
    for (size_t link = 0; link < chain.symbols.size(); ++link) {
      Json right = value_of(chain.operands[link + 1]);
      if (!compare(chain.symbols[link], left, right)) return false;
      left = std::move(right);
    }
    return true;
  }

  Json logic(const Expression& expression) {
    Json left = value_of(expression.operands[0]);
    if (expression.name == "not") return !is_true(left);
    if (is_true(left) == (expression.name == "or")) return left;
    return value_of(expression.operands[1]);
  }

  Scope& scope_;
};

}  // namespace

Json run_snippet(const Snippet& snippet, Scope& scope) {
  Json last;
  for (const Expression& statement : snippet.statements) {
    last = Interpreter(scope).value_of(statement);
  }
  return last;
}

}  // namespace lockstep::mlperf
