#pragma once

#include <optional>
#include <string>
#include <vector>

#include "recipe/node.h"

namespace CLI {  // NOLINT(readability-identifier-naming): the library's name
class App;
}

namespace lockstep {

/// The program's arguments, and the exit status of a command that ends without throwing.
struct Invocation {
  std::vector<std::string> arguments;
  int status = 0;
};

/// RECIPE [key=value…] [--ranks N]
struct RecipeFlags {
  std::string recipe;
  std::vector<std::string> overrides;
  std::optional<int> ranks;
};

void add_recipe_flags(CLI::App& command, RecipeFlags& flags);

/// One line on standard output. Bytes that are not UTF-8 are replaced.
void print_json(const Json& result);

void add_train_command(CLI::App& app, Invocation& invocation);
void add_eval_command(CLI::App& app, Invocation& invocation);
void add_check_command(CLI::App& app, Invocation& invocation);
void add_rehearse_command(CLI::App& app, Invocation& invocation);
void add_fit_command(CLI::App& app, Invocation& invocation);
void add_serve_command(CLI::App& app, Invocation& invocation);
void add_generate_command(CLI::App& app, Invocation& invocation);
void add_launch_command(CLI::App& app, Invocation& invocation);
void add_mlperf_command(CLI::App& app, Invocation& invocation);
void add_convert_command(CLI::App& app);
void add_inspect_command(CLI::App& app, Invocation& invocation);
void add_completion_command(CLI::App& app);

}  // namespace lockstep
