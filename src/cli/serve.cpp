#include "infer/serve.h"

#include <unistd.h>
#include <CLI/CLI.hpp>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <cstdio>
#include <memory>

#include "base/error.h"
#include "base/text.h"
#include "cli/commands.h"
#include "cli/ranks.h"
#include "dialects/read.h"
#include "models/draft/target.h"
#include "stream/folder.h"

namespace lockstep {
namespace {

struct ServeFlags : RecipeFlags {
  std::optional<std::string> name;
  std::optional<std::string> listen;
  bool detach = false;
};

std::atomic<bool> serving_should_stop = false;

/// The handler stays, because a rank may get the same signal from its launcher and from Slurm.
void stop_serving_at_signals() {
  struct sigaction action{};
  action.sa_handler = [](int /*signal*/) { serving_should_stop = true; };
  action.sa_flags = SA_RESTART;
  for (const int signal : {SIGINT, SIGTERM}) sigaction(signal, &action, nullptr);
  // It asks a job's trainers to save, and they need their replicas to finish the step.
  std::signal(SIGUSR1, SIG_IGN);
}

/// A replica uses the sections `serve` and `stream`, whatever draft.states says.
bool is_moot_for_a_replica(const Finding& finding, const Recipe& recipe) {
  return finding.code == "no-effect" && std::ranges::any_of(recipe.origins, [&](const auto& entry) {
           const auto& [key, origin] = entry;
           return origin.key == finding.origin.key &&
                  (is_within(key, "serve") || is_within(key, "stream"));
         });
}

Recipe read_recipe_to_serve(const ServeFlags& flags, Findings& findings) {
  Findings read;
  Recipe recipe = read_recipe(flags.recipe, flags.overrides, read);
  for (const Finding& finding : read.all()) {
    if (!is_moot_for_a_replica(finding, recipe)) findings.add(finding);
  }
  if (recipe.task != TaskKind::dflash) {
    findings.error("not-a-draft", recipe.origin("task"),
                   "only a draft's recipe says which states to serve; set task=dflash");
  }
  findings.throw_if_errors<InputError>();
  if (flags.listen) recipe.serve.listen = *flags.listen;
  stream::parse_address(recipe.serve.listen, flags.listen ? "--listen" : "serve.listen");
  return recipe;
}

void warn_of_idle_ranks(const Recipe& recipe, int ranks, Findings& findings) {
  if (ranks <= replica_ranks(recipe)) return;
  findings.warning("idle-ranks", recipe.origin("serve.tensor"),
                   fmt::format("this replica's layout uses {} of its {} ranks; raise serve.tensor, "
                               "or start more replicas with fewer ranks",
                               replica_ranks(recipe), ranks));
}

void print_ready_line(const std::string& line) {
  fmt::print("{}\n", line);
  std::fflush(stdout);
}

int serve(const ServeFlags& flags, const Invocation& invocation) {
  if (flags.detach) setpgid(0, 0);  // It fails only for a session's leader, which has its own.
  const std::string name = flags.name.value_or(fmt::format("{}-{}", stream::host_name(), getpid()));
  stream::check_replica_name(name);
  Findings findings;
  const Recipe recipe = read_recipe_to_serve(flags, findings);
  const Ranks ranks(rank_environment() || flags.ranks ? flags.ranks : replica_ranks(recipe));
  const std::optional<DraftTarget> target = read_target(recipe, findings);
  const std::unique_ptr<FrozenModel> model = plan_frozen_model(recipe, ranks.count(), findings);
  if (!model) findings.throw_if_errors<InputError>();
  findings.throw_if_errors<Error>();
  warn_of_idle_ranks(recipe, ranks.count(), findings);
  const StateOrigin origin = origin_of(*target, recipe);
  if (ranks.is_first_process()) stream::require_transport();

  return ranks.run(invocation, recipe, findings, [&](World& world, Console& console) {
    ReplicaRank replica(recipe, *model, origin, world);
    stop_serving_at_signals();
    const int64_t served =
        replica.serve(name, [] { return serving_should_stop.load(); }, print_ready_line);
    console.say(fmt::format("stopped after {}", counted(served, "sample")));
  });
}

}  // namespace

void add_serve_command(CLI::App& app, Invocation& invocation) {
  CLI::App* command = app.add_subcommand(
      "serve", "Run a draft's frozen target, and stream its hidden states to the trainers");
  command->footer("Example: lockstep serve draft.yaml serve.tensor=2 --name first");
  const auto flags = std::make_shared<ServeFlags>();
  add_recipe_flags(*command, *flags);
  command->add_option("--name", flags->name,
                      "Of its file in the stream folder (default: HOST-PID)");
  command->add_option("--listen", flags->listen, "HOST or HOST:PORT, in place of serve.listen");
  command->add_flag("--detach", flags->detach,
                    "Start a process group, which Ctrl-C at the terminal does not reach");
  command->callback([flags, &invocation] { invocation.status = serve(*flags, invocation); });
}

}  // namespace lockstep
