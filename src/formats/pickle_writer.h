#pragma once

#include <nlohmann/json.hpp>

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

// Builds pickles of protocol 2, from only those opcodes that `torch.load` takes by default.

namespace lockstep::pickled {

/// The opcodes that leave one value on the stack.
struct Value {
  std::string opcodes;
};

using Entries = std::vector<std::pair<Value, Value>>;

Value none();
Value flag(bool value);
Value integer(int64_t number);
Value text(std::string_view value);
/// A scalar, or a list of them.
Value plain(const nlohmann::ordered_json& value);

Value tuple(const std::vector<Value>& items);
Value integers(const std::vector<int64_t>& numbers);  ///< A tuple.
Value list(const std::vector<Value>& items);
Value dict(const Entries& entries);

/// `name` is "module.name".
Value global(std::string_view name);
Value call(std::string_view function, const std::vector<Value>& arguments);
/// An instance of the class. Its state is usually a dict of its attributes.
Value object(std::string_view type, const Value& state);
/// A persistent id.
Value reference(const Value& id);

/// The whole pickle.
std::string dump(const Value& root);

}  // namespace lockstep::pickled
