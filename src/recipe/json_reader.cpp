#include <sstream>
#include <unordered_map>
#include <utility>

#include "base/error.h"
#include "recipe/node.h"

namespace lockstep {
namespace {

constexpr size_t kMostConfigBytes = size_t{32} << 20;
constexpr size_t kMostConfigValues = 1'000'000;

/// Builds a tree from the parser's events, taking each line from how far the parser has read.
class JsonReader final : public Json::json_sax_t {
 public:
  explicit JsonReader(const Path& path)
      : file_(path.string()), stream_(read_json_text(path, kMostConfigBytes)) {}

  Node read() {
    Json::sax_parse(stream_, this);
    assign_keys(root_, "");
    return std::move(root_);
  }

  bool null() override { return finish(start(nullptr)); }
  bool boolean(bool value) override { return finish(start(value)); }
  bool number_integer(number_integer_t value) override { return finish(start(value)); }
  bool number_unsigned(number_unsigned_t value) override { return finish(start(value)); }
  bool number_float(double value, const string_t& /*written*/) override {
    return finish(start(value));
  }
  bool string(string_t& value) override { return finish(start(value)); }
  bool binary(binary_t& /*never_in_text*/) override { return false; }

  bool start_object(size_t /*size*/) override { return open(Json::object()); }
  bool end_object() override { return close(); }
  bool start_array(size_t /*size*/) override { return open(Json::array()); }
  bool end_array() override { return close(); }

  bool key(string_t& name) override {
    key_ = {name, place()};
    return true;
  }

  bool parse_error(size_t /*offset*/, const std::string& /*token*/,
                   const Json::exception& failure) override {
    const std::string_view cause = failure.what();
    throw InputError("{}: not valid JSON: {}", to_string(place()),
                     cause.substr(cause.find("] ") + 2));
  }

 private:
  /// A list or map whose end has not been read.
  struct Open {
    Node node;
    std::unordered_map<std::string, size_t> index_of_key;
  };

  Node start(const Json& value) {
    if (++values_ > kMostConfigValues) {
      throw InputError("{} holds over {} values; is it the right file?", file_, kMostConfigValues);
    }
    if (open_.empty() || open_.back().node.kind == Node::Kind::list) key_ = {"", place()};
    Node node = from_json(value, key_);
    node.key = key_.key;
    return node;
  }

  bool open(const Json& empty) {
    open_.push_back({.node = start(empty)});
    return true;
  }

  bool close() {
    Node node = std::move(open_.back().node);
    open_.pop_back();
    return finish(std::move(node));
  }

  /// Of duplicate keys the last wins, as in Python.
  bool finish(Node node) {
    if (open_.empty()) {
      root_ = std::move(node);
      return true;
    }
    auto& [parent, index_of_key] = open_.back();
    size_t index = parent.children.size();
    if (parent.kind == Node::Kind::map) index = index_of_key.emplace(node.key, index).first->second;
    if (index == parent.children.size()) parent.children.emplace_back();
    parent.children[index] = std::move(node);
    return true;
  }

  Place place() {
    // The last byte read is left out: after a number it may be the line's end.
    const auto consumed =
        static_cast<size_t>(stream_.rdbuf()->pubseekoff(0, std::ios::cur, std::ios::in));
    const std::string_view text = stream_.view();
    for (; counted_ + 1 < consumed; ++counted_) line_ += text[counted_] == '\n' ? 1 : 0;
    return {file_, line_};
  }

  std::string file_;
  std::istringstream stream_;
  size_t counted_ = 0;
  size_t values_ = 0;
  int line_ = 1;
  Origin key_;
  std::vector<Open> open_;
  Node root_;
};

}  // namespace

Node read_json_file(const Path& path) { return JsonReader(path).read(); }

}  // namespace lockstep
