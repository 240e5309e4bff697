#pragma once

#include <nlohmann/json.hpp>

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "base/files.h"
#include "base/finding.h"
#include "base/json_text.h"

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
  std::string written;         ///< A YAML scalar's own spelling: "1e-4" for 0.0001.

  /// The entry of a map, or nullptr.
  const Node* find(std::string_view name) const;

  /// The value at a dotted path such as "train.steps", or nullptr if it is absent or null.
  const Node* find_value(std::string_view path) const;

  /// Whether the dotted path is written, even as null.
  bool has(std::string_view path) const;

  /// Adds the entry named `entry.key`, or replaces it. Any other kind of node becomes a map.
  Node& put(Node entry);

  /// Sets the value at a dotted path, making the maps on the way.
  void put(std::string_view path, Node value);

  /// Removes the value at a dotted path, if there is one.
  void erase(std::string_view path);
};

/// "parent.name", or "name" at the top.
std::string join_keys(std::string_view parent, std::string_view name);

/// Whether the dotted `key` is `section` itself or lies inside it.
bool is_within(std::string_view key, std::string_view section);

/// Gives each part of the tree its dotted key, starting from `key`. Items share their list's key.
void assign_keys(Node& node, const std::string& key);

/// Says that every part of the tree was written at this place.
void assign_place(Node& node, const Place& place);

Json to_json(const Node& node);

/// A tree in which every part has the given origin.
Node from_json(const Json& value, const Origin& origin);

/// Lays `overlay` over `base`: maps merge by key, and any other value replaces.
Node merged(Node base, const Node& overlay);

/// Reads a JSON file such as config.json, keeping line numbers. Throws InputError.
Node read_json_file(const Path& path);

}  // namespace lockstep
