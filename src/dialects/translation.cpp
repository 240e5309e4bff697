#include "dialects/translation.h"

#include <algorithm>

#include "base/text.h"
#include "recipe/load.h"
#include "recipe/schema.h"
#include "recipe/yaml_writer.h"

namespace lockstep {
namespace {

bool is_overridden(const Node& node) { return node.origin.place.file == kCommandLine; }

}  // namespace

bool starts_as_native_key(const std::string& key,
                          std::initializer_list<std::string_view> shared_sections) {
  const size_t first_dot = key.find('.');
  const std::string section = key.substr(0, first_dot);
  const bool is_shared = std::ranges::find(shared_sections, section) != shared_sections.end();
  const std::string start = is_shared ? key.substr(0, key.find('.', first_dot + 1)) : section;
  return std::ranges::any_of(native_keys(),
                             [&](const std::string& native) { return is_within(native, start); });
}

Translation::Translation(Node source, std::string file, std::vector<Override> native_overrides,
                         Findings& findings)
    : source_(std::move(source)),
      file_(std::move(file)),
      overrides_(std::move(native_overrides)),
      findings_(findings) {}

void Translation::copy(std::initializer_list<Copied> rows) {
  for (const auto& [key, native, fallback] : rows) {
    const Node* value = find(key);
    if (value == nullptr && !fallback.is_null()) set(native, fallback, key);
    if (value != nullptr) set_tree(native, *value);
  }
}

void Translation::choose(const Chosen& row) {
  std::vector<std::string> names;
  names.reserve(row.choices.size());
  for (const auto& choice : row.choices) names.push_back(choice.first);
  const size_t chosen = read(row.key, choice<size_t>(names), row.native).value_or(0);
  set(row.native, row.choices[chosen].second, row.key);
}

void Translation::ignore(std::initializer_list<Ignored> rows) {
  for (const auto& [key, reason, severity, native] : rows) {
    if (find(key) == nullptr) continue;
    findings_for(native).add({severity, "no-effect", origin(key), "has no effect here: " + reason});
  }
}

void Translation::ignore_all(std::initializer_list<std::string> keys, const std::string& reason) {
  for (const std::string& key : keys) ignore({{key, reason}});
}

void Translation::require(std::initializer_list<Fixed> rows, std::string_view native) {
  for (const auto& [key, only] : rows) {
    const Node* value = find(key);
    if (value == nullptr || to_json(*value) == only) continue;
    findings_for(native).error("unsupported", value->origin,
                               fmt::format("{} is not implemented; only {} is",
                                           yaml_line(to_json(*value)), yaml_line(only)));
  }
}

const Node* Translation::find(const std::string& key) {
  known_.insert(key);
  return source_.find_value(key);
}

std::string Translation::prevailing(const std::string& first, const std::string& second) {
  const Node* one = find(first);
  const Node* other = find(second);
  if (one != nullptr && other != nullptr && is_overridden(*one) != is_overridden(*other)) {
    source_.erase(is_overridden(*one) ? second : first);
  }
  return find(first) == nullptr && find(second) != nullptr ? second : first;
}

std::string Translation::agreed_alias(const std::string& first, const std::string& second,
                                      std::string_view native) {
  std::string key = prevailing(first, second);
  const Node* one = find(first);
  const Node* other = find(second);
  if (one != nullptr && other != nullptr && to_json(*one) != to_json(*other)) {
    findings_for(native).error(
        "alias-conflict", other->origin,
        fmt::format(
            "is {}, but {} ({}) gives the same setting as {}; make them agree, or remove one",
            yaml_line(to_json(*other)), first, to_string(one->origin.place),
            yaml_line(to_json(*one))));
  }
  return key;
}

Origin Translation::origin(const std::string& key) const {
  const Node* value = source_.find_value(key);
  return value != nullptr ? value->origin : Origin{key, {file_}};
}

void Translation::set(std::string_view native, const Json& value, const std::string& key) {
  set_tree(native, from_json(value, origin(key)));
}

void Translation::set_tree(std::string_view native, Node value) {
  if (!is_superseded(native)) tree_.put(native, std::move(value));
}

bool Translation::is_superseded(std::string_view native) const {
  return std::ranges::any_of(overrides_, [&](const Override& change) {
    const bool replaces_rival =
        change.value.kind != Node::Kind::null && rival_of(native) == change.key;
    return is_within(native, change.key) || replaces_rival;
  });
}

Findings& Translation::findings_for(std::string_view native) {
  return is_superseded(native) ? discarded_ : findings_;
}

const Node* Translation::find_native(std::string_view native) const {
  const Node* value = tree_.find_value(native);
  for (const Override& change : overrides_) {
    if (!is_within(native, change.key)) continue;
    value = change.key == native && change.value.kind != Node::Kind::null ? &change.value : nullptr;
  }
  return value;
}

void Translation::refuse_unknown(const Node& section, const std::string& section_key) {
  std::vector<std::string> names = names_in(section_key, {known_.begin(), known_.end()});
  for (const Node& entry : section.children) {
    const std::string key = join_keys(section_key, entry.key);
    if (std::ranges::find(names, entry.key) == names.end()) {
      std::vector<std::string> candidates = names;
      if (is_overridden(entry)) {
        std::ranges::copy(names_in(section_key, native_keys()), std::back_inserter(candidates));
      }
      const std::string hint = did_you_mean(entry.key, candidates);
      findings_.error(
          "unknown-key", {key, entry.origin.place},
          "is not a known key, and might change the run" +
              (hint.empty() ? fmt::format("; if it does not, add {}=null", key) : hint));
    } else if (known_.contains(key) || entry.kind == Node::Kind::null) {
      continue;
    } else if (entry.kind == Node::Kind::map) {
      refuse_unknown(entry, key);
    } else {
      findings_.error("wrong-type", entry.origin, "expected a map of settings");
    }
  }
}

Node Translation::finish() {
  refuse_unknown(source_, "");
  for (const Override& change : overrides_) apply_override(tree_, change);
  return std::move(tree_);
}

}  // namespace lockstep
