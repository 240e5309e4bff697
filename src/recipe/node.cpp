#include "recipe/node.h"

#include <algorithm>
#include <utility>

#include "base/error.h"

namespace lockstep {
namespace {

template <typename Tree>
Tree* entry_of(Tree& map, std::string_view name) {
  if (map.kind != Node::Kind::map) return nullptr;
  const auto found = std::ranges::find(map.children, name, &Node::key);
  return found != map.children.end() ? &*found : nullptr;
}

/// "a.b.c" as "a" and "b.c"; "a" as "a" and nothing.
std::pair<std::string_view, std::string_view> split_first(std::string_view path) {
  const size_t dot = path.find('.');
  if (dot == std::string_view::npos) return {path, {}};
  return {path.substr(0, dot), path.substr(dot + 1)};
}

}  // namespace

const Node* Node::find(std::string_view name) const { return entry_of(*this, name); }

const Node* Node::find_value(std::string_view path) const {
  const auto [name, rest] = split_first(path);
  const Node* entry = find(name);
  if (entry == nullptr || entry->kind == Kind::null) return nullptr;
  return rest.empty() ? entry : entry->find_value(rest);
}

bool Node::has(std::string_view path) const {
  const auto [name, rest] = split_first(path);
  const Node* entry = find(name);
  return entry != nullptr && (rest.empty() || entry->has(rest));
}

Node& Node::put(Node entry) {
  if (kind != Kind::map) *this = {.kind = Kind::map, .key = key, .origin = origin};
  if (Node* existing = entry_of(*this, entry.key)) return *existing = std::move(entry);
  return children.emplace_back(std::move(entry));
}

void Node::put(std::string_view path, Node value) {
  const auto [name, rest] = split_first(path);
  if (rest.empty()) {
    value.key = name;
    put(std::move(value));
    return;
  }
  Node* section = entry_of(*this, name);
  if (section == nullptr) section = &put({.key = std::string(name), .origin = value.origin});
  section->put(rest, std::move(value));
}

void Node::erase(std::string_view path) {
  const auto [name, rest] = split_first(path);
  Node* entry = entry_of(*this, name);
  if (entry == nullptr) return;
  if (rest.empty()) {
    children.erase(children.begin() + (entry - children.data()));
  } else {
    entry->erase(rest);
  }
}

std::string join_keys(std::string_view parent, std::string_view name) {
  return parent.empty() ? std::string(name) : fmt::format("{}.{}", parent, name);
}

bool is_within(std::string_view key, std::string_view section) {
  return key.starts_with(section) && (key.size() == section.size() || key[section.size()] == '.');
}

void assign_keys(Node& node, const std::string& key) {
  node.origin.key = key;
  for (Node& child : node.children) {
    assign_keys(child, node.kind == Node::Kind::map ? join_keys(key, child.key) : key);
  }
}

void assign_place(Node& node, const Place& place) {
  node.origin.place = place;
  for (Node& child : node.children) assign_place(child, place);
}

Json to_json(const Node& node) {
  if (node.kind == Node::Kind::null) return nullptr;
  if (node.kind == Node::Kind::scalar) return node.scalar;
  Json value = node.kind == Node::Kind::map ? Json::object() : Json::array();
  if (value.is_object()) value.get_ref<Json::object_t&>().reserve(node.children.size());
  for (const Node& child : node.children) {
    if (node.kind == Node::Kind::map) {
      // The keys are distinct, which spares the search that would make this quadratic.
      value.get_ref<Json::object_t&>().emplace_back(child.key, to_json(child));
    } else {
      value.push_back(to_json(child));
    }
  }
  return value;
}

Node from_json(const Json& value, const Origin& origin) {
  if (value.is_null()) return {.origin = origin};
  if (value.is_primitive()) return {.kind = Node::Kind::scalar, .scalar = value, .origin = origin};
  Node node{.kind = value.is_object() ? Node::Kind::map : Node::Kind::list, .origin = origin};
  for (const auto& item : value.items()) {
    Node& child = node.children.emplace_back(from_json(item.value(), origin));
    if (value.is_object()) child.key = item.key();
  }
  return node;
}

Node merged(Node base, const Node& overlay) {
  if (base.kind != Node::Kind::map || overlay.kind != Node::Kind::map) return overlay;
  for (const Node& entry : overlay.children) {
    if (Node* existing = entry_of(base, entry.key)) {
      *existing = merged(std::move(*existing), entry);
    } else {
      base.children.push_back(entry);
    }
  }
  return base;
}

}  // namespace lockstep
