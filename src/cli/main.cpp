#include <ATen/Context.h>
#include <c10/util/Exception.h>
#include <fmt/ranges.h>
#include <torch/csrc/api/include/torch/version.h>
#include <CLI/CLI.hpp>

#include <algorithm>
#include <cctype>
#include <cstdio>
#include <exception>

#include "base/error.h"
#include "base/text.h"
#include "cli/commands.h"
#include "cli/prepare.h"
#include "launch/program.h"
#include "ops/memory.h"
#include "recipe/task_kinds.h"

namespace {

constexpr int kFailedStatus = 1;

std::string describe_version() {
  return fmt::format("lockstep {}\nLibTorch {}, {} CUDA\ntasks: {}", LOCKSTEP_VERSION,
                     TORCH_VERSION, at::Context::hasCUDART() ? "with" : "without",
                     fmt::join(lockstep::task_names(), ", "));
}

/// CLI11 would read 010 as 8.
void read_integers_as_decimal(CLI::App& command) {
  for (CLI::Option* option : command.get_options()) {
    const std::string type = option->get_type_name();
    if (!type.starts_with("INT") && !type.starts_with("UINT")) continue;
    option->transform([](std::string text) {
      while (text.size() > 1 && text[0] == '0' &&
             std::isdigit(static_cast<unsigned char>(text[1])) != 0)
        text.erase(0, 1);
      return text;
    });
  }
  for (CLI::App* child : command.get_subcommands({})) read_integers_as_decimal(*child);
}

void require_known_command(const CLI::App& app, const std::vector<std::string>& arguments) {
  if (arguments.empty() || arguments.front().starts_with('-')) return;
  std::vector<std::string> names;
  for (const CLI::App* command : app.get_subcommands({})) names.push_back(command->get_name());
  if (std::ranges::count(names, arguments.front()) > 0) return;
  const std::string hint = lockstep::did_you_mean(arguments.front(), names);
  throw lockstep::InputError("there is no command '{}'{}", arguments.front(),
                             hint.empty() ? "; `lockstep --help` lists them" : hint);
}

int run(int argc, char** argv) {
  CLI::App app("Trains large models on many ranks. The run you configured is the run you get.",
               "lockstep");
  app.footer("Example: lockstep train --help");
  app.require_subcommand(1);
  app.set_version_flag("--version", describe_version, "Print Lockstep's version and LibTorch's");
  lockstep::Invocation invocation{.arguments = {argv + 1, argv + argc}};
  lockstep::add_check_command(app, invocation);
  lockstep::add_rehearse_command(app, invocation);
  lockstep::add_fit_command(app, invocation);
  lockstep::add_train_command(app, invocation);
  lockstep::add_eval_command(app, invocation);
  lockstep::add_prepare_command(app, invocation);
  lockstep::add_serve_command(app, invocation);
  lockstep::add_generate_command(app, invocation);
  lockstep::add_launch_command(app, invocation);
  lockstep::add_mlperf_command(app, invocation);
  lockstep::add_convert_command(app);
  lockstep::add_inspect_command(app, invocation);
  lockstep::add_completion_command(app);
  read_integers_as_decimal(app);
  require_known_command(app, invocation.arguments);
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : lockstep::kUnreadableStatus;
  }
  return invocation.status;
}

int report(const char* message, int status) {
  std::fprintf(stderr, "lockstep: %s\n", message);
  return status;
}

}  // namespace

int main(int argc, char** argv) {
  try {
    lockstep::ops::install_caching_allocator();
    return run(argc, argv);
  } catch (const lockstep::InputError& error) {
    return report(error.what(), lockstep::kUnreadableStatus);
  } catch (const c10::Error& error) {
    return report(error.what_without_backtrace(), kFailedStatus);
  } catch (const std::exception& error) {
    return report(error.what(), kFailedStatus);
  }
}
