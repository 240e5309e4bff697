#pragma once

#include <nlohmann/json.hpp>

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "base/files.h"
#include "base/finding.h"

namespace lockstep {

using Json = nlohmann::ordered_json;

/// A YAML or JSON value that remembers where each of its parts was written.
struct Node {
  enum class Kind : uint8_t { null, scalar, list, map };

  Kind kind = Kind::null;
  Json scalar;                 ///< A bool, integer, real number or string.
  std::string key;             ///< This node's name, when its parent is a map.
  std::vector<Node> children;  ///< A list's items, or a map's entries in written order.
  Origin origin;               ///< The dotted key and the place, in the user's own file.

  /// The entry of a map, or nullptr.
  const Node* find(std::string_view name) const;
};

Json to_json(const Node& node);

/// A tree in which every part has the given origin.
Node from_json(const Json& value, const Origin& origin);

/// Lays `overlay` over `base`: maps merge by key, and any other value replaces.
Node merged(Node base, const Node& overlay);

/// Reads a JSON file such as config.json, keeping line numbers. Throws InputError.
Node read_json_file(const Path& path);

}  // namespace lockstep
