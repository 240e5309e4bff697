#include <fmt/format.h>
#include <fmt/ranges.h>

#include <CLI/CLI.hpp>

#include <algorithm>
#include <memory>

#include "cli/commands.h"
#include "recipe/schema.h"

namespace lockstep {
namespace {

/// `at` is the commands so far, as in /prepare/text. With nothing to offer, the shell lists files.
constexpr std::string_view kCompleter = R"bash(
_lockstep() {
  local current=${COMP_WORDS[COMP_CWORD]} previous=${COMP_WORDS[COMP_CWORD - 1]}
  local at='' operands=0 offered='' index word
  for ((index = 1; index < COMP_CWORD; index++)); do
    word=${COMP_WORDS[index]}
    if _lockstep_offer "flags $at/$word"; then
      at=$at/$word
      operands=0
    elif [[ $word != -* ]] && ! _lockstep_offer "values $at ${COMP_WORDS[index - 1]}"; then
      operands=$((operands + 1))
    fi
  done

  if _lockstep_offer "values $at $previous"; then
    :
  elif [[ $current == -* ]]; then
    _lockstep_offer "flags $at"
  elif [[ $operands -eq 0 ]]; then
    _lockstep_offer "first $at"
  elif [[ $previous != = ]]; then
    _lockstep_offer "keys $at"
  fi

  COMPREPLY=()
  for word in $offered; do
    if [[ $word == "$current"* ]]; then COMPREPLY+=("$word"); fi
  done
  if [[ ${COMPREPLY[0]:-} == *= ]]; then compopt -o nospace 2>/dev/null; fi
  return 0
}
)bash";

/// zsh does not split words at `=`, and must be told that no space follows a key.
constexpr std::string_view kZshAdapter = R"zsh(
_lockstep_zsh() {
  if compset -P '*='; then _files; return; fi
  local -a COMP_WORDS=("${words[@]}") COMPREPLY
  local COMP_CWORD=$((CURRENT - 1))
  () { emulate -L ksh; _lockstep }
  if (( $#COMPREPLY == 0 )); then _files; return; fi
  compadd -S '' -- ${(M)COMPREPLY:#*=} || compadd -- $COMPREPLY
}
(( $+functions[compdef] )) || { autoload -U compinit && compinit }
compdef _lockstep_zsh lockstep
)zsh";

using Words = std::vector<std::string>;

std::string offer_line(const std::string& situation, const Words& words) {
  return fmt::format("    '{}') offered='{}' ;;\n", situation, fmt::join(words, " "));
}

/// CLI11 shows the members of a set only in the type's name, as in TEXT:{bash,zsh}.
Words choices_of(const CLI::Option& option) {
  const std::string type = option.get_type_name();
  const size_t open = type.find('{');
  if (open == std::string::npos) return {};
  return CLI::detail::split(type.substr(open + 1, type.find('}', open) - open - 1), ',');
}

/// With those that it inherits, and without hidden ones.
std::vector<const CLI::Option*> visible_options(const CLI::App& command) {
  std::vector<const CLI::Option*> options = command.get_options();
  for (const CLI::App* child : command.get_subcommands({})) {
    const bool is_option_group = child->get_name().empty();
    if (is_option_group) std::ranges::copy(child->get_options(), std::back_inserter(options));
  }
  if (command.get_fallthrough()) {
    std::ranges::copy(command.get_parent()->get_options(), std::back_inserter(options));
  }
  std::erase_if(options, [](const CLI::Option* option) { return option->get_group().empty(); });
  return options;
}

Words flag_spellings(const CLI::Option& option) {
  Words spellings;
  for (const std::string& name : option.get_lnames()) spellings.push_back("--" + name);
  for (const std::string& name : option.get_snames()) spellings.push_back("-" + name);
  return spellings;
}

/// The cases of `_lockstep_offer` for this command and those below it.
std::string offers_of(const CLI::App& command, const std::string& at) {
  std::string cases;
  std::set<std::string> flags;
  Words first_operands;
  for (const CLI::Option* option : visible_options(command)) {
    if (option->get_positional()) {
      std::ranges::copy(choices_of(*option), std::back_inserter(first_operands));
    }
    for (const std::string& flag : flag_spellings(*option)) {
      if (!flags.insert(flag).second || option->get_items_expected_max() == 0) continue;
      cases += offer_line(fmt::format("values {} {}", at, flag), choices_of(*option));
    }
  }
  for (const CLI::App* child : command.get_subcommands({})) {
    if (child->get_name().empty()) continue;
    first_operands.push_back(child->get_name());
    cases += offers_of(*child, fmt::format("{}/{}", at, child->get_name()));
  }
  if (command.get_option_no_throw("RECIPE") != nullptr) {
    cases += fmt::format("    'keys {}') offered=$_lockstep_keys ;;\n", at);
  }
  return cases + offer_line("first " + at, first_operands) +
         offer_line("flags " + at, {flags.begin(), flags.end()});
}

std::string completion_script(const CLI::App& app, const std::string& shell) {
  std::string script = fmt::format("_lockstep_keys='{}='\n", fmt::join(native_keys(), "= "));
  script += fmt::format(
      "_lockstep_offer() {{\n  case $1 in\n{}    *) offered=''; return 1 ;;\n  esac\n}}\n",
      offers_of(app, ""));
  script += kCompleter;
  script += shell == "zsh" ? kZshAdapter : "complete -o default -F _lockstep lockstep\n";
  return script;
}

}  // namespace

void add_completion_command(CLI::App& app) {
  CLI::App* command = app.add_subcommand(
      "completion", "Print a script that completes commands, flags and recipe keys");
  command->footer("Example: source <(lockstep completion bash)");
  const auto shell = std::make_shared<std::string>();
  command->add_option("SHELL", *shell, "The shell that will read it")
      ->check(CLI::IsMember({"bash", "zsh"}))
      ->required();
  command->callback([shell, &app] { fmt::print("{}", completion_script(app, *shell)); });
}

}  // namespace lockstep
