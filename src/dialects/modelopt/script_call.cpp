#include "dialects/modelopt/script_call.h"

#include <algorithm>
#include <cctype>
#include <utility>

#include "base/error.h"
#include "base/text.h"
#include "recipe/scalar.h"
#include "recipe/values.h"
#include "recipe/yaml.h"

namespace lockstep::modelopt {
namespace {

/// Splits as a shell does, and expands nothing. Nothing if a quote is left open.
std::optional<std::vector<std::string>> shell_words(std::string_view text) {
  std::vector<std::string> words;
  bool is_in_word = false;
  char quote = 0;
  for (size_t at = 0; at < text.size(); ++at) {
    const char letter = text[at];
    if (quote == 0 && std::isspace(static_cast<unsigned char>(letter)) != 0) {
      is_in_word = false;
      continue;
    }
    if (!std::exchange(is_in_word, true)) words.emplace_back();
    const char next = at + 1 < text.size() ? text[at + 1] : '\0';
    const bool is_escapable = quote == 0 || (quote == '"' && (next == '"' || next == '\\'));
    if (letter == '\\' && next != 0 && is_escapable) {
      words.back() += text[++at];
    } else if (quote != 0 && letter == quote) {
      quote = 0;
    } else if (quote == 0 && (letter == '"' || letter == '\'')) {
      quote = letter;
    } else {
      words.back() += letter;
    }
  }
  if (quote != 0) return std::nullopt;
  return words;
}

bool is_option(const Node& word) { return spelling(word).starts_with('-'); }

}  // namespace

void substitute(Node& node, const GlobalVars& globals, Findings& findings) {
  for (Node& child : node.children) substitute(child, globals, findings);
  if (!node.scalar.is_string()) return;
  constexpr std::string_view kOpening = "<<global_vars.";
  constexpr std::string_view kClosing = ">>";
  std::string text = spelling(node);
  for (size_t start = 0; (start = text.find(kOpening, start)) != std::string::npos;) {
    const size_t end = text.find(kClosing, start);
    if (end == std::string::npos) break;
    const std::string name = text.substr(start + kOpening.size(), end - start - kOpening.size());
    const auto found = globals.find(name);
    if (found == globals.end()) {
      findings.warning("unset-variable", node.origin,
                       fmt::format("global_vars.{} is not set, so its name stays as text", name));
      start = end;
      continue;
    }
    text.replace(start, end + kClosing.size() - start, found->second);
    start += found->second.size();
  }
  assign_text(node, std::move(text));
}

ScriptCall::ScriptCall(const Node& task, GlobalVars globals, Findings& findings)
    : task_(task.key), globals_(std::move(globals)), findings_(findings) {
  if (const Node* arguments = task.find_value("args")) {
    for (const Node& argument : items_of(*arguments)) add_words(argument);
  }
  if (const Node* variables = task.find_value("environment"))
    environment_ = substituted(*variables);
}

void ScriptCall::add_words(const Node& argument) {
  if (argument.kind != Node::Kind::scalar) {
    findings_.error("wrong-type", argument.origin, "expected text; put this argument in quotes");
    return;
  }
  const auto words = shell_words(spelling(argument));
  if (!words) {
    findings_.error("bad-argument", argument.origin,
                    fmt::format("a quote is not closed in: {}", spelling(argument)));
    return;
  }
  for (const std::string& word : *words) words_.push_back(from_json(word, argument.origin));
}

Node ScriptCall::substituted(Node value) {
  substitute(value, globals_, findings_);
  return value;
}

std::optional<Node> ScriptCall::option(std::initializer_list<std::string_view> names) {
  std::optional<Node> value;
  for (auto word = words_.begin(); word != words_.end();) {
    const std::string text = spelling(*word);
    const std::string name = text.substr(0, text.find('='));
    if (std::ranges::find(names, name) == names.end()) {
      ++word;
      continue;
    }
    const Origin origin{fmt::format("{} {}", word->origin.key, name), word->origin.place};
    word = words_.erase(word);
    if (name != text) {
      value = from_json(text.substr(name.size() + 1), origin);
    } else if (word != words_.end() && !is_option(*word)) {
      value = from_json(word->scalar, origin);
      word = words_.erase(word);
    } else {
      findings_.error("bad-argument", origin, "needs a value");
    }
  }
  return value ? std::optional(substituted(*value)) : std::nullopt;
}

std::optional<Origin> ScriptCall::switch_named(std::initializer_list<std::string_view> names) {
  std::optional<Origin> origin;
  std::erase_if(words_, [&](const Node& word) {
    if (std::ranges::find(names, spelling(word)) == names.end()) return false;
    origin = {fmt::format("{} {}", word.origin.key, spelling(word)), word.origin.place};
    return true;
  });
  return origin;
}

std::vector<Node> ScriptCall::operands() {
  // What follows an unknown option may be its value.
  const auto end = std::ranges::find_if(words_, is_option);
  std::vector<Node> taken(words_.begin(), end);
  words_.erase(words_.begin(), end);
  for (Node& word : taken) substitute(word, globals_, findings_);
  return taken;
}

std::vector<Override> ScriptCall::overrides() {
  std::vector<Override> changes;
  std::erase_if(words_, [&](const Node& word) {
    if (is_option(word) || spelling(word).find('=') == std::string::npos) return false;
    Findings faults;
    for (Override& change : parse_overrides({spelling(word)}, faults)) {
      assign_place(change.value, word.origin.place);
      assign_keys(change.value, join_keys(task_, change.key));
      changes.push_back({change.key, substituted(change.value)});
    }
    for (Finding fault : faults.all()) {
      fault.origin = {join_keys(task_, fault.origin.key), word.origin.place};
      findings_.add(std::move(fault));
    }
    return true;
  });
  return changes;
}

std::optional<Node> ScriptCall::variable(const std::string& name) {
  known_variables_.push_back(name);
  const Node* found = environment_.find_value(name);
  std::optional<Node> value;
  if (found != nullptr && found->scalar != Json("")) value = *found;
  environment_.erase(name);
  return value;
}

std::optional<Node> ScriptCall::typed_variable(const std::string& name) {
  std::optional<Node> value = variable(name);
  if (!value || !value->scalar.is_string()) return value;
  try {
    Node typed = parse_yaml(spelling(*value), name, findings_);
    assign_place(typed, value->origin.place);
    assign_keys(typed, value->origin.key);
    return typed;
  } catch (const InputError&) {
    return value;  // Its reader refuses the text, and says what it expects.
  }
}

void ScriptCall::ignore(std::initializer_list<std::string> names, const std::string& reason) {
  for (const std::string& name : names) {
    if (const auto value = variable(name)) {
      findings_.note("no-effect", value->origin, "has no effect here: " + reason);
    }
  }
}

Node ScriptCall::finish() {
  for (const Node& word : words_) {
    findings_.error("unknown-argument", word.origin,
                    fmt::format("'{}' is not an argument that Lockstep knows for this script, and "
                                "might change the run; remove it",
                                spelling(word)));
  }
  const Node remaining = environment_;
  for (const Node& entry : remaining.children) {
    if (entry.key.starts_with("VLLM_")) {
      ignore({entry.key}, "it configures vLLM");
    } else if (entry.kind == Node::Kind::null && entry.origin.place.file == kCommandLine) {
      environment_.erase(entry.key);
    } else if (entry.kind == Node::Kind::null) {
      environment_.put(entry.key, from_json("", entry.origin));
    }
  }
  for (const Node& entry : environment_.children) {
    const std::string hint = did_you_mean(entry.key, known_variables_);
    findings_.add({hint.empty() ? Severity::note : Severity::warning, "passed-on", entry.origin,
                   "is not a setting of this script, and is only passed to its processes" + hint});
  }
  return environment_;
}

}  // namespace lockstep::modelopt
