#include "recipe/overrides.h"

#include <algorithm>

#include "base/error.h"
#include "recipe/variables.h"
#include "recipe/yaml.h"

namespace lockstep {
namespace {

bool is_dotted_name(std::string_view key) {
  return !key.empty() && !key.starts_with('.') && !key.ends_with('.') &&
         key.find("..") == std::string_view::npos && std::ranges::count(key, '.') < kMaxNesting;
}

void add_leaves(const Node& value, std::vector<Override>& overrides) {
  if (value.kind != Node::Kind::map || value.children.empty()) {
    overrides.push_back({value.origin.key, value});
    return;
  }
  for (const Node& entry : value.children) add_leaves(entry, overrides);
}

/// Throws InputError.
Node parse_value(const std::string& key, std::string_view text, Findings& findings) {
  // An empty value is more often an unset shell variable, or text cut at a '#', than a null.
  const size_t first = text.find_first_not_of(" \t");
  if (first == std::string_view::npos || text[first] == '#') {
    throw InputError("has no value; write {}=null to clear it", key);
  }
  Node value;
  try {
    value = parse_yaml(text, fmt::format("'{}'", text), findings);
  } catch (const InputError& failure) {
    throw InputError("{}; quote text that has YAML's punctuation, as in '[\"*norm*\"]'",
                     failure.what());
  }
  if (value.kind == Node::Kind::scalar && text.find(" #") != std::string_view::npos &&
      value.written.find(" #") == std::string::npos) {
    throw InputError("' #' starts a comment in YAML; quote the value, as in '{}=\"{}\"'", key,
                     text);
  }
  assign_place(value, {kCommandLine});
  assign_keys(value, key);
  expand_variables(value, findings);
  return value;
}

}  // namespace

std::vector<Override> parse_overrides(const std::vector<std::string>& arguments,
                                      Findings& findings) {
  std::vector<Override> overrides;
  for (const std::string& argument : arguments) {
    const size_t equals = argument.find('=');
    const std::string key = argument.substr(0, equals);
    const Origin origin{key, {kCommandLine}};
    if (equals == std::string::npos || !is_dotted_name(key)) {
      findings.error("bad-override", origin,
                     fmt::format("'{}' is not key=value, as in train.steps=100", argument));
      continue;
    }
    try {
      add_leaves(parse_value(key, argument.substr(equals + 1), findings), overrides);
    } catch (const InputError& failure) {
      findings.error("bad-override", origin, failure.what());
    }
  }
  return overrides;
}

void put_override(Node& tree, const Override& change, std::string_view dotted_map) {
  if (change.key == dotted_map || !is_within(change.key, dotted_map)) {
    tree.put(change.key, change.value);
    return;
  }
  const Node* earlier = tree.find_value(dotted_map);
  Node map = earlier != nullptr ? *earlier : Node{.origin = change.value.origin};
  Node entry = change.value;
  entry.key = change.key.substr(dotted_map.size() + 1);
  map.put(std::move(entry));
  tree.put(dotted_map, std::move(map));
}

}  // namespace lockstep
