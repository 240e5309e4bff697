#include "recipe/load.h"

#include <algorithm>

#include "base/error.h"
#include "recipe/bind.h"
#include "recipe/schema.h"
#include "recipe/values.h"
#include "recipe/variables.h"
#include "recipe/yaml.h"

namespace lockstep {
namespace {

/// Clears what `value`, about to be set at `key`, replaces from an earlier file.
void clear_rival(Node& tree, std::string_view key, const Node& value) {
  const std::string_view rival = rival_of(key);
  const Node* earlier = rival.empty() ? nullptr : tree.find_value(rival);
  if (earlier != nullptr && earlier->origin.place.file != value.origin.place.file)
    tree.erase(rival);
}

Node laid_over(Node base, const Node& document) {
  for (const auto [usual, replacement] : kRivals) {
    for (const std::string_view key : {usual, replacement}) {
      if (const Node* value = document.find_value(key)) clear_rival(base, key, *value);
    }
  }
  return merged(std::move(base), document);
}

/// The file that the document extends, relative to the last of `chain`, the files on the way here.
std::optional<Path> parent_of(Node extends, const std::vector<Path>& chain, Findings& findings) {
  expand_variables(extends, findings);
  if (extends.kind == Node::Kind::null) return std::nullopt;
  Path parent = chain.back().parent_path() / text("the path of one recipe").read(extends);
  const auto is_parent = [&](const Path& file) {
    std::error_code missing;
    return std::filesystem::equivalent(file, parent, missing);
  };
  if (std::ranges::none_of(chain, is_parent)) return parent;
  std::string circle;
  for (const Path& file : chain) circle += file.string() + " → ";
  throw BadValue("extends-cycle", extends,
                 fmt::format("goes in a circle: {}{}; remove one link", circle, parent.string()));
}

Node read_parent(const Path& parent, const Place& asked_at, Findings& findings) {
  try {
    return read_yaml_file(parent, findings);
  } catch (const InputError& failure) {
    throw InputError("{}: extends: {}", to_string(asked_at), failure.what());
  }
}

Node with_ancestors(Node document, std::vector<Path> chain, Findings& findings) {
  if (document.kind == Node::Kind::null) document.kind = Node::Kind::map;
  if (document.kind != Node::Kind::map) {
    throw InputError(
        "{}: not a recipe: expected a map of settings, such as 'train: {{steps: 100}}'",
        chain.back().string());
  }
  std::erase_if(document.children, [](const Node& entry) { return entry.key.starts_with("x-"); });
  const Node* found = document.find("extends");
  if (found == nullptr) return document;
  const Node extends = *found;
  document.erase("extends");

  std::optional<Path> parent;
  try {
    parent = parent_of(extends, chain, findings);
  } catch (const BadValue& bad) {
    findings.add(bad.finding());
  }
  if (!parent) return document;
  chain.push_back(*parent);
  Node base = read_parent(*parent, extends.origin.place, findings);
  return laid_over(with_ancestors(std::move(base), std::move(chain), findings), document);
}

}  // namespace

std::string_view rival_of(std::string_view key) {
  for (const auto [usual, replacement] : kRivals) {
    if (key == usual) return replacement;
    if (key == replacement) return usual;
  }
  return {};
}

void apply_override(Node& tree, const Override& change) {
  if (change.value.kind != Node::Kind::null) clear_rival(tree, change.key, change.value);
  const bool is_in_plan = is_within(change.key, "parallel.plan");
  put_override(tree, change, is_in_plan ? "parallel.plan" : "train.recompute_modules");
}

Recipe load_recipe(Node document, const Path& file, const std::vector<Override>& overrides,
                   Findings& findings) {
  Node tree = with_ancestors(std::move(document), {file}, findings);
  // A value that an override replaces needs no variables, and an override's are expanded already.
  for (const Override& change : overrides) {
    if (tree.find_value(change.key) != nullptr) tree.put(change.key, {});
  }
  expand_variables(tree, findings);
  for (const Override& change : overrides) apply_override(tree, change);
  return bind_recipe(tree, file.string(), findings);
}

Recipe parse_recipe(std::string_view yaml, const std::vector<std::string>& overrides,
                    Findings& findings) {
  const std::string file = "recipe.yaml";
  Node document = parse_yaml(yaml, file, findings);
  return load_recipe(std::move(document), file, parse_overrides(overrides, findings), findings);
}

}  // namespace lockstep
