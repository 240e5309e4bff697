#include "recipe/yaml.h"

#include <yaml-cpp/eventhandler.h>
#include <yaml-cpp/exceptions.h>
#include <yaml-cpp/parser.h>

#include <algorithm>
#include <map>
#include <optional>
#include <sstream>

#include "base/encoding.h"
#include "base/error.h"
#include "recipe/scalar.h"

namespace lockstep {
namespace {

constexpr size_t kMaxBytes = size_t{4} << 20;
constexpr size_t kMaxValues = 50'000;
constexpr std::string_view kMergeKey = "<<";
constexpr std::string_view kUnquotedTag = "?";
constexpr std::string_view kQuotedTag = "!";
constexpr std::string_view kStandardTags = "tag:yaml.org,2002:";

void check_size(size_t bytes, const std::string& file) {
  if (bytes <= kMaxBytes) return;
  throw InputError(
      "{}: {} bytes is too large for a recipe (the limit is {}); is it the right file?", file,
      bytes, kMaxBytes);
}

/// Works around yaml-cpp, which takes no lone carriage return for a line's end, and lets an open
/// quote swallow the rest of a text that ends in a newline.
std::string prepared(std::string text) {
  for (size_t at = 0; at < text.size(); ++at) {
    if (text[at] == '\r' && text[at + 1] != '\n') text[at] = '\n';
  }
  return text + (text.ends_with('\n') ? "#" : " #");
}

/// Names a cause of syntax errors that the eye misses and the parser does not mention.
std::string likely_cause(std::string_view text) {
  const std::initializer_list<std::pair<std::string_view, std::string_view>> suspects{
      {"```", "a Markdown fence; remove it"},
      {"\n\t", "a tab; indent with spaces"},
      {"\u00A0", "a no-break space; use an ordinary one"},
      {":\\", "a backslash, which starts an escape in double quotes; use single ones"}};
  for (const auto& [bytes, cause] : suspects) {
    const size_t at = text.find(bytes);
    if (at == std::string_view::npos) continue;
    return fmt::format("; line {} has {}", std::ranges::count(text.substr(0, at + 1), '\n') + 1,
                       cause);
  }
  return "";
}

/// What is wrong with a key that YAML accepts, and that nobody can have meant.
std::optional<std::string_view> fault_of_key(const Node& entry) {
  const auto has = [&](std::string_view part) { return entry.key.find(part) != std::string::npos; };
  if (has("\u00A0")) return "has a no-break space; use an ordinary one";
  if (has(kByteOrderMark) || has("\u200B")) return "has an invisible character; type it again";
  if (entry.kind == Node::Kind::null && (has(":") || has("="))) {
    return "is a key without a value; write `key: value`, with a space after the colon";
  }
  return std::nullopt;
}

class TreeBuilder final : public YAML::EventHandler {
 public:
  TreeBuilder(std::string file, Findings& findings) : file_(std::move(file)), findings_(findings) {}

  Node take() {
    assign_keys(root_, "");
    return std::move(root_);
  }

  /// Where the last value began.
  Place last_place() const { return {file_, line_}; }

  void OnDocumentStart(const YAML::Mark& mark) override {
    // A closing `---` starts a second document, which is harmless while it stays empty.
    if (++documents_ > 2) refuse_extra_document(mark);
  }
  void OnDocumentEnd() override {}

  void OnNull(const YAML::Mark& mark, YAML::anchor_t anchor) override {
    if (documents_ > 1) return;
    Node node = start(mark);
    node.written = "null";
    finish(std::move(node), anchor);
  }

  void OnScalar(const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor,
                const std::string& text) override {
    Node node = start(mark);
    if (!is_text(text)) refuse(node.origin.place, "this is not text; save the file as UTF-8");
    bytes_ += text.size();
    check_tag(tag, node.origin.place);
    if (tag == kQuotedTag || tag.ends_with(":str")) {
      assign_text(node, text);
    } else {
      assign_typed(node, text);
    }
    finish(std::move(node), anchor);
  }

  void OnAlias(const YAML::Mark& mark, YAML::anchor_t anchor) override {
    const Place place = start(mark).origin.place;
    const auto found = anchors_.find(anchor);
    if (found == anchors_.end())
      refuse(place, "an alias cannot lie inside the value that it names");
    count_copy(found->second, open_.size(), place);
    finish(found->second, YAML::NullAnchor);
  }

  void OnSequenceStart(const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor,
                       YAML::EmitterStyle::value) override {
    open(Node::Kind::list, mark, tag, anchor);
  }
  void OnSequenceEnd() override { close(); }

  void OnMapStart(const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor,
                  YAML::EmitterStyle::value) override {
    open(Node::Kind::map, mark, tag, anchor);
  }
  void OnMapEnd() override { close(); }

 private:
  /// A list or map whose end has not been read.
  struct Open {
    Node node;
    YAML::anchor_t anchor = YAML::NullAnchor;
    std::optional<Node> key;      ///< Read, and waiting for its value.
    std::vector<Node> inherited;  ///< Maps named by merge keys; the first that has a key wins.
  };

  [[noreturn]] static void refuse(const Place& place, std::string_view reason) {
    throw InputError("{}: {}", to_string(place), reason);
  }

  [[noreturn]] void refuse_extra_document(const YAML::Mark& mark) const {
    refuse({file_, mark.line + 1}, "a recipe is one YAML document, but more follows it here");
  }

  static void check_tag(std::string_view tag, const Place& place) {
    if (tag == kUnquotedTag || tag == kQuotedTag) return;
    for (const char* type : {"str", "int", "float", "bool", "null", "seq", "map"}) {
      if (tag == fmt::format("{}{}", kStandardTags, type)) return;
    }
    refuse(place, fmt::format("the tag '{}' has no meaning in a recipe; remove it", tag));
  }

  void count_value(size_t depth, const Place& place) {
    if (depth > kMaxNesting)
      refuse(place, fmt::format("values nest more than {} deep", kMaxNesting));
    if (++values_ > kMaxValues || bytes_ > kMaxBytes) {
      refuse(place, fmt::format("with its aliases expanded, this holds over {} values or {} bytes",
                                kMaxValues, kMaxBytes));
    }
  }

  void count_copy(const Node& node, size_t depth, const Place& place) {
    bytes_ += node.key.size() + node.written.size();
    count_value(depth, place);
    for (const Node& child : node.children) count_copy(child, depth + 1, place);
  }

  Node start(const YAML::Mark& mark) {
    if (documents_ > 1) refuse_extra_document(mark);
    line_ = mark.line + 1;
    Node node{.origin = {.place = last_place()}};
    count_value(open_.size(), node.origin.place);
    return node;
  }

  void open(Node::Kind kind, const YAML::Mark& mark, std::string_view tag, YAML::anchor_t anchor) {
    Node node = start(mark);
    check_tag(tag, node.origin.place);
    node.kind = kind;
    open_.push_back({.node = std::move(node), .anchor = anchor});
  }

  void close() {
    Open closed = std::move(open_.back());
    open_.pop_back();
    for (const Node& parent : closed.inherited) {
      for (const Node& entry : parent.children) {
        if (closed.node.find(entry.key) == nullptr) closed.node.put(entry);
      }
    }
    finish(std::move(closed.node), closed.anchor);
  }

  void finish(Node node, YAML::anchor_t anchor) {
    if (anchor != YAML::NullAnchor) anchors_[anchor] = node;
    if (open_.empty()) {
      root_ = std::move(node);
      return;
    }
    Open& parent = open_.back();
    if (parent.node.kind == Node::Kind::list) {
      parent.node.children.push_back(std::move(node));
    } else if (parent.key) {
      node.key = parent.key->written;
      node.origin = parent.key->origin;
      add_entry(parent, std::move(node));
      parent.key.reset();
    } else if (node.kind == Node::Kind::list || node.kind == Node::Kind::map) {
      refuse(node.origin.place, "a key must be a name, not a list or a map");
    } else {
      parent.key = std::move(node);
    }
  }

  void add_entry(Open& map, Node entry) {
    if (entry.key == kMergeKey) {
      inherit(map, entry);
      return;
    }
    if (const auto fault = fault_of_key(entry)) {
      refuse(entry.origin.place, fmt::format("'{}' {}", entry.key, *fault));
    }
    if (const Node* earlier = map.node.find(entry.key)) {
      findings_.warning("duplicate-key", {current_key(), entry.origin.place},
                        fmt::format("is also set on line {}, and this later value wins; remove one",
                                    earlier->origin.place.line));
    }
    map.node.put(std::move(entry));
  }

  static void inherit(Open& map, const Node& entry) {
    const Place place = entry.origin.place;
    const bool is_list = entry.kind == Node::Kind::list;
    std::vector<Node> parents = is_list ? entry.children : std::vector<Node>{entry};
    for (Node& parent : parents) {
      if (parent.kind != Node::Kind::map) refuse(place, "'<<' takes a map, or a list of maps");
      map.inherited.push_back(std::move(parent));
    }
  }

  std::string current_key() const {
    std::string key;
    for (const Open& level : open_) {
      if (level.key) key = join_keys(key, level.key->written);
    }
    return key;
  }

  std::string file_;
  Findings& findings_;
  std::vector<Open> open_;
  std::map<YAML::anchor_t, Node> anchors_;
  Node root_;
  int line_ = 1;
  int documents_ = 0;
  size_t values_ = 0;
  size_t bytes_ = 0;
};

}  // namespace

Node parse_yaml(std::string_view text, const std::string& file, Findings& findings) {
  check_size(text.size(), file);
  std::istringstream stream(prepared(as_utf8(text, file)));
  TreeBuilder builder(file, findings);
  try {
    YAML::Parser parser(stream);
    while (parser.HandleNextDocument(builder)) {
    }
  } catch (const YAML::Exception& failure) {
    if (failure.msg == YAML::ErrorMsg::EOF_IN_SCALAR) {
      throw InputError("{}: not valid YAML: a quote on this line or a later one is never closed",
                       to_string(builder.last_place()));
    }
    throw InputError("{}: not valid YAML: {}{}", to_string(Place{file, failure.mark.line + 1}),
                     failure.msg, likely_cause(stream.view()));
  }
  return builder.take();
}

Node read_yaml_file(const Path& path, Findings& findings) {
  return parse_yaml(read_file(path, kMaxBytes), path.string(), findings);
}

}  // namespace lockstep
