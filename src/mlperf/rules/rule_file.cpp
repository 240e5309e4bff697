#include "mlperf/rules/rule_file.h"

#include <algorithm>
#include <optional>
#include <set>

#include "recipe/scalar.h"
#include "recipe/values.h"
#include "recipe/yaml.h"

namespace lockstep::mlperf {
namespace {

[[noreturn]] void refuse_rule(const Node& node, const std::string& cause) {
  throw InputError(
      "{}: cannot follow this rule: {}. Lockstep runs no Python; choose another --ruleset, or use "
      "`python -m mlperf_logging.compliance_checker`",
      to_string(node.origin.place), cause);
}

/// The official checker reads every scalar as a string.
std::string text_of(const Node& node) {
  if (node.kind != Node::Kind::scalar) refuse_rule(node, "expected text");
  return spelling(node);
}

Rule read_rule(const Node& node, Snippet (*parse)(std::string_view)) {
  const std::string source = text_of(node);
  try {
    return {parse(source), node.origin.place};
  } catch (const InputError& failure) {
    refuse_rule(node, failure.what());
  }
}

std::vector<Rule> read_checks(const Node& node) {
  std::vector<Rule> rules;
  for (const Node& item : items_of(node)) rules.push_back(read_rule(item, parse_condition));
  return rules;
}

/// "b" for "a(b)".
std::optional<std::string> argument_of(const std::string& text, const std::string& function) {
  if (!text.starts_with(function + "(") || !text.ends_with(')')) return std::nullopt;
  return text.substr(function.size() + 1, text.size() - function.size() - 2);
}

Occurrence read_occurrence(const Node& node) {
  const std::string text = text_of(node);
  if (text == "OPTIONAL") return {};
  if (text == "AT_LEAST_ONE") return {.least = 1};
  if (text == "EXACTLY_ONE") return {.least = 1, .is_exactly_one = true};
  const Json count = typed_scalar(argument_of(text, "AT_LEAST").value_or(""));
  if (count.is_number_integer()) return {.least = count.get<int64_t>()};
  const std::optional<std::string> keys = argument_of(text, "AT_LEAST_ONE_OR");
  if (!keys) refuse_rule(node, fmt::format("the requirement '{}' is not known", text));
  Node list = node;
  assign_text(list, *keys);
  Occurrence occurrence{.least = 1};
  for (const Node& key : split_at_commas(list)) occurrence.alternatives.push_back(text_of(key));
  return occurrence;
}

RuleBlock read_block(const Node& node, const std::set<std::string>& fields) {
  if (node.kind != Node::Kind::map) refuse_rule(node, "expected a map");
  RuleBlock block{.place = node.origin.place};
  for (const Node& field : node.children) {
    const std::string& name = field.key;
    if (!fields.contains(name)) {
      refuse_rule(field, fmt::format("the field '{}' of {} is not known", name, node.key));
    }
    if (name == "NAME") block.key = text_of(field);
    if (name == "REQ") block.occurrence = read_occurrence(field);
    if (name == "PRE" || name == "CODE") block.before = {read_rule(field, parse_statements)};
    if (name == "CHECK") block.checks = read_checks(field);
    if (name == "POST") block.after = {read_rule(field, parse_statements)};
    if (name == "FIRST_CHECK") block.first_checks = read_checks(field);
    if (name == "ATLEAST_ONE_CHECK") {
      block.at_least_one_checks = {read_rule(field, parse_condition)};
    }
  }
  return block;
}

void add_key_block(const Node& node, RuleFile& file) {
  RuleBlock block =
      read_block(node, {"NAME", "REQ", "PRE", "CHECK", "POST", "FIRST_CHECK", "ATLEAST_ONE_CHECK"});
  if (block.key.empty()) refuse_rule(node, "it has no NAME");
  std::erase_if(file.keys, [&](const RuleBlock& earlier) { return earlier.key == block.key; });
  file.keys.push_back(std::move(block));
}

}  // namespace

RuleFile read_rule_file(const Path& path) {
  Findings last_of_a_duplicate_wins_upstream_too;
  const Node document = read_yaml_file(path, last_of_a_duplicate_wins_upstream_too);
  RuleFile file;
  if (document.kind == Node::Kind::null) return file;
  if (document.kind != Node::Kind::list) refuse_rule(document, "expected a list of blocks");
  std::set<std::string> seen;
  for (const Node& entry : document.children) {
    if (entry.kind != Node::Kind::map || entry.children.size() != 1) {
      refuse_rule(entry, "expected one of BEGIN, KEY and END");
    }
    const Node& block = entry.children.front();
    const bool is_first = seen.insert(block.key).second;
    if (block.key == "KEY") {
      add_key_block(block, file);
    } else if (block.key == "BEGIN" && is_first) {
      file.begin = read_block(block, {"CODE"});
    } else if (block.key == "END" && is_first) {
      file.end = read_block(block, {"PRE", "CHECK"});
    } else {
      refuse_rule(block, fmt::format("the block '{}' is not known, or is repeated", block.key));
    }
  }
  return file;
}

}  // namespace lockstep::mlperf
