#include <ATen/Context.h>
#include <c10/util/Exception.h>
#include <fmt/ranges.h>
#include <torch/csrc/api/include/torch/version.h>
#include <CLI/CLI.hpp>

#include <cstdio>
#include <exception>

#include "base/error.h"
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
