#pragma once

#include <initializer_list>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/finding.h"
#include "recipe/node.h"
#include "recipe/overrides.h"

namespace lockstep::modelopt {

using GlobalVars = std::map<std::string, std::string>;

/// Replaces each `<<global_vars.NAME>>` in the tree's text, in one pass. An unknown name stays,
/// with a warning.
void substitute(Node& node, const GlobalVars& globals, Findings& findings);

/// A task's `args` and `environment`. Whatever is read is taken out, so that `finish` can account
/// for the rest.
class ScriptCall {
 public:
  /// The task's `environment` must be a map.
  ScriptCall(const Node& task, GlobalVars globals, Findings& findings);

  /// The value of the last `--name VALUE` or `--name=VALUE` under one of these names.
  std::optional<Node> option(std::initializer_list<std::string_view> names);
  std::optional<Origin> switch_named(std::initializer_list<std::string_view> names);

  /// The remaining `key=value` arguments.
  std::vector<Override> overrides();
  /// The remaining arguments up to the first that begins with a dash.
  std::vector<Node> operands();

  /// A variable that is set and not empty, as text.
  std::optional<Node> variable(const std::string& name);
  /// The same, as the number or list that it spells.
  std::optional<Node> typed_variable(const std::string& name);

  /// Notes that those of the variables that are set have no effect.
  void ignore(std::initializer_list<std::string> names, const std::string& reason);

  /// Refuses the remaining arguments. Returns the remaining variables, which are passed on.
  Node finish();

 private:
  void add_words(const Node& argument);
  Node substituted(Node value);

  std::string task_;
  GlobalVars globals_;
  Findings& findings_;
  std::vector<Node> words_;
  Node environment_{.kind = Node::Kind::map};
  std::vector<std::string> known_variables_;
};

}  // namespace lockstep::modelopt
