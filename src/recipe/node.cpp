#include "recipe/node.h"

#include <algorithm>
#include <sstream>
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

/// Builds a tree from the parser's events, taking each line from how far the parser has read.
class JsonReader {
 public:
  explicit JsonReader(const Path& path)
      : file_(path.string()), text_(read_file(path)), stream_(text_) {}

  Node read() {
    try {
      std::ignore = Json::parse(stream_, [this](int, Event event, const Json& value) {
        handle(event, value);
        return true;
      });
    } catch (const Json::exception& failure) {
      const std::string_view cause = failure.what();
      throw InputError("{}: not valid JSON: {}", to_string(place()),
                       cause.substr(cause.find("] ") + 2));
    }
    assign_keys(root_, "");
    return std::move(root_);
  }

 private:
  using Event = Json::parse_event_t;

  void handle(Event event, const Json& value) {
    switch (event) {
      case Event::key: key_ = {value.get<std::string>(), place()}; break;
      case Event::value: finish(start(value)); break;
      case Event::object_start: open(Json::object()); break;
      case Event::array_start: open(Json::array()); break;
      case Event::object_end:
      case Event::array_end: close(); break;
    }
  }

  Node start(const Json& value) {
    if (open_.empty() || open_.back().kind == Node::Kind::list) key_ = {"", place()};
    Node node = from_json(value, key_);
    node.key = key_.key;
    return node;
  }

  void open(const Json& empty) {
    if (open_.size() == kMaxNesting) {
      throw InputError("{}: values nest more than {} deep", to_string(place()), kMaxNesting);
    }
    open_.push_back(start(empty));
  }

  void close() {
    Node node = std::move(open_.back());
    open_.pop_back();
    finish(std::move(node));
  }

  void finish(Node node) {
    if (open_.empty()) {
      root_ = std::move(node);
    } else if (open_.back().kind == Node::Kind::map) {
      open_.back().put(std::move(node));
    } else {
      open_.back().children.push_back(std::move(node));
    }
  }

  Place place() {
    // The last byte read is left out: after a number it may be the line's end.
    const auto consumed =
        static_cast<size_t>(stream_.rdbuf()->pubseekoff(0, std::ios::cur, std::ios::in));
    for (; counted_ + 1 < consumed; ++counted_) line_ += text_[counted_] == '\n' ? 1 : 0;
    return {file_, line_};
  }

  std::string file_;
  std::string text_;
  std::istringstream stream_;
  size_t counted_ = 0;
  int line_ = 1;
  Origin key_;
  std::vector<Node> open_;
  Node root_;
};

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

Json to_json(const Node& node) {
  if (node.kind == Node::Kind::null) return nullptr;
  if (node.kind == Node::Kind::scalar) return node.scalar;
  Json value = node.kind == Node::Kind::map ? Json::object() : Json::array();
  for (const Node& child : node.children) {
    if (node.kind == Node::Kind::map) {
      value[child.key] = to_json(child);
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

Node read_json_file(const Path& path) { return JsonReader(path).read(); }

}  // namespace lockstep
