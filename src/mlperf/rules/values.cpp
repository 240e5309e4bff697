#include "mlperf/rules/values.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <optional>

#include "mlperf/mllog.h"

namespace lockstep::mlperf {
namespace {

bool is_numeric(const Json& value) { return value.is_number() || value.is_boolean(); }

bool is_nan(const Json& value) { return value.is_number() && std::isnan(value.get<double>()); }

std::optional<int64_t> integer_in(const Json& value) {
  if (value.is_boolean()) return value.get<bool>() ? 1 : 0;
  const bool is_too_large =
      value.is_number_unsigned() && value.get<uint64_t>() > std::numeric_limits<int64_t>::max();
  if (!value.is_number_integer() || is_too_large) return std::nullopt;
  return value.get<int64_t>();
}

std::partial_ordering order_of(const Json& left, const Json& right) {
  if (left.is_string() && right.is_string()) {
    return left.get<std::string>() <=> right.get<std::string>();
  }
  if (integer_in(left) && integer_in(right)) return *integer_in(left) <=> *integer_in(right);
  return as_real(left) <=> as_real(right);
}

bool is_equal(const Json& left, const Json& right) {
  if (is_numeric(left) && is_numeric(right)) return std::is_eq(order_of(left, right));
  if (left.type() != right.type() || left.size() != right.size()) return false;
  if (left.is_array()) return std::equal(left.begin(), left.end(), right.begin(), is_same);
  if (!left.is_object()) return left == right;
  for (const auto& [key, value] : left.items()) {
    if (!right.contains(key) || !is_same(value, right[key])) return false;
  }
  return true;
}

bool is_in(const Json& part, const Json& whole) {
  if (whole.is_array()) {
    return std::any_of(whole.begin(), whole.end(),
                       [&](const Json& item) { return is_same(item, part); });
  }
  if (whole.is_object() && part.is_primitive()) {
    return part.is_string() && whole.contains(part.get<std::string>());
  }
  if (whole.is_string() && part.is_string()) {
    return whole.get<std::string>().find(part.get<std::string>()) != std::string::npos;
  }
  throw Raised("cannot look for {} in {}", shown(part), shown(whole));
}

Json combine_bits(std::string_view symbol, const Json& left, const Json& right) {
  if (!integer_in(left) || !integer_in(right)) {
    throw Raised("{} {} {} needs whole numbers", shown(left), symbol, shown(right));
  }
  const int64_t one = *integer_in(left);
  const int64_t other = *integer_in(right);
  const int64_t bits = symbol == "|" ? one | other : one & other;
  return left.is_boolean() && right.is_boolean() ? Json(bits != 0) : Json(bits);
}

/// Extended precision holds every 64-bit integer exactly.
template <typename Real>
Real calculate_in(std::string_view symbol, Real left, Real right) {
  if (symbol == "+") return left + right;
  if (symbol == "-") return left - right;
  if (symbol == "*") return left * right;
  if (symbol == "**") return std::pow(left, right);
  if (right == 0) throw Raised("it divides by zero");
  if (symbol == "/") return left / right;
  Real rest = std::fmod(left, right);
  if (rest != 0 && (rest < 0) != (right < 0)) rest += right;
  return symbol == "%" ? rest : std::round((left - rest) / right);
}

constexpr double kWholeLimit = 0x1p63;

}  // namespace

std::string shown(const Json& value) {
  constexpr size_t kMostLetters = 120;
  const std::string text = to_python_json(value);
  return text.size() <= kMostLetters ? text : text.substr(0, kMostLetters) + "…";
}

bool is_true(const Json& value) {
  if (is_numeric(value)) return as_real(value) != 0;
  return value.is_string() ? !value.get_ref<const std::string&>().empty() : !value.empty();
}

double as_real(const Json& value) {
  if (!is_numeric(value)) throw Raised("{} is no number", shown(value));
  return value.is_boolean() ? static_cast<double>(value.get<bool>()) : value.get<double>();
}

Json as_whole(double value) {
  if (!std::isfinite(value)) throw Raised("{} is not finite", shown(value));
  return std::abs(value) < kWholeLimit ? Json(static_cast<int64_t>(value)) : Json(value);
}

bool is_same(const Json& left, const Json& right) {
  return (is_nan(left) && is_nan(right)) || is_equal(left, right);
}

bool compare(std::string_view symbol, const Json& left, const Json& right) {
  if (symbol == "==" || symbol == "!=") return is_equal(left, right) == (symbol == "==");
  if (symbol == "in" || symbol == "not in") return is_in(left, right) == (symbol == "in");
  if (symbol == "is" || symbol == "is not") {
    return (left.type() == right.type() && left == right) == (symbol == "is");
  }
  const std::partial_ordering order = order_of(left, right);
  if (symbol == "<") return std::is_lt(order);
  if (symbol == "<=") return std::is_lteq(order);
  return symbol == ">" ? std::is_gt(order) : std::is_gteq(order);
}

Json calculate(std::string_view symbol, const Json& left, const Json& right) {
  if (symbol == "|" || symbol == "&") return combine_bits(symbol, left, right);
  if (symbol == "+" && left.is_string() && right.is_string()) {
    return left.get<std::string>() + right.get<std::string>();
  }
  const std::optional<int64_t> one = integer_in(left);
  const std::optional<int64_t> other = integer_in(right);
  if (!one || !other || symbol == "/" || (symbol == "**" && *other < 0)) {
    return calculate_in<double>(symbol, as_real(left), as_real(right));
  }
  const auto result = calculate_in<long double>(symbol, *one, *other);
  if (std::abs(result) < kWholeLimit) return static_cast<int64_t>(result);
  return static_cast<double>(result);
}

Json item_of(const Json& container, const Json& key) {
  if (container.is_object() && is_in(key, container)) return container[key.get<std::string>()];
  if (container.is_array() && integer_in(key)) {
    const auto size = static_cast<int64_t>(container.size());
    const int64_t index = *integer_in(key);
    if (index >= -size && index < size) return container[index < 0 ? index + size : index];
  }
  throw Raised("there is no {} in {}", shown(key), shown(container));
}

}  // namespace lockstep::mlperf
