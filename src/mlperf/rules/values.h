#pragma once

#include <string>
#include <string_view>

#include "base/error.h"
#include "recipe/node.h"

// Python's operators on JSON values. A bool is a number, and a whole number beyond 64 bits is
// taken as a real one.

namespace lockstep::mlperf {

/// What would be an exception in Python. The rule that raises it has failed.
class Raised : public Error {
 public:
  using Error::Error;
};

/// The value in Python's JSON, cut to fit a message.
std::string shown(const Json& value);

bool is_true(const Json& value);

/// Throws Raised for anything but a number or a bool.
double as_real(const Json& value);

/// The whole number with this value. Throws Raised unless it is finite.
Json as_whole(double value);

/// Equality as containers test it, by which a log's NaN equals itself.
bool is_same(const Json& left, const Json& right);

/// `symbol` is one of == != < <= > >= in, `not in`, is, `is not`.
bool compare(std::string_view symbol, const Json& left, const Json& right);

/// `symbol` is one of | & + - * / // % **.
Json calculate(std::string_view symbol, const Json& left, const Json& right);

/// container[key]
Json item_of(const Json& container, const Json& key);

}  // namespace lockstep::mlperf
