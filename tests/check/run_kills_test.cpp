#include <gmock/gmock.h>
#include <sched.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <csignal>
#include <cstdlib>
#include <sstream>
#include <thread>

#include "base/checksum.h"
#include "check/faulty_world.h"
#include "engine/output.h"
#include "engine/run.h"
#include "support/flux_runs.h"
#include "support/ranks.h"
#include "support/tiny_runs.h"

// The ranks are real processes on Gloo, and the kills real. They are forked, because loading
// LibTorch two hundred times would take minutes.

namespace lockstep::testing::run_kills_test {
namespace {

using namespace std::chrono_literals;

constexpr int kRanks = 2;

/// What a rank is seen to do: the label of a collective, or the kind of a micro-batch.
struct Landmark {
  std::string_view name;
  int times;  ///< At least, in a whole run.
};

constexpr std::array<Landmark, 7> kLandmarks{{{"training batch", 3},
                                              {"evaluation batch", 3},
                                              {"replica verdict", 3},  // A save begins.
                                              {"saved files", 6},
                                              {"checkpoint published", 3},
                                              {"export leftovers", 1},
                                              {"export files", 1}}};

struct Moment {
  std::string_view landmark;
  int occurrence = 0;
  std::chrono::microseconds delay{};
  int rank = 0;
  bool kills_all = false;
};

/// The landmarks take turns, and each is first met without a delay.
Moment draw_moment(int number) {
  const RandomStream draws(number, "moment of a kill");
  const Landmark& landmark = kLandmarks[number % kLandmarks.size()];
  const bool is_delayed = number >= std::ssize(kLandmarks);
  return {.landmark = landmark.name,
          .occurrence = static_cast<int>(draws.bits(0) % landmark.times),
          .delay = std::chrono::microseconds(is_delayed ? draws.bits(1) % 3000 : 0),
          .rank = static_cast<int>(draws.bits(2) % kRanks),
          .kills_all = draws.bits(3) % 2 == 0};
}

/// Kills this process, or its group, when the moment has come.
class Fuse {
 public:
  explicit Fuse(std::optional<Moment> moment) : moment_(moment) {}

  void pass(std::string_view landmark) {
    if (!moment_ || landmark != moment_->landmark || passed_++ != moment_->occurrence) return;
    const auto strike = [moment = *moment_] {
      std::this_thread::sleep_for(moment.delay);
      kill(moment.kills_all ? 0 : getpid(), SIGKILL);
    };
    if (moment_->delay == 0us) strike();
    burning_ = std::jthread(strike);
  }

 private:
  std::optional<Moment> moment_;
  int passed_ = 0;
  std::jthread burning_;  ///< Joined at the end, so no run gets away.
};

void train_one_rank(TamperedTask& task, const Recipe& recipe, std::optional<Moment> moment) {
  const auto world = join_world(rank_environment(), DeviceChoice::cpu, 60s);
  Fuse fuse(moment && moment->rank == world->rank() ? moment : std::nullopt);
  task.before_batch = [&](const BatchRequest& request) {
    fuse.pass(request.purpose == Purpose::training ? "training batch" : "evaluation batch");
  };
  FaultyWorld watched(*world, [&](const Membership&, const Operation& call, const auto& carry_out) {
    fuse.pass(call.label);
    return carry_out(call);
  });
  Console silent(nullptr);
  run_training(task, recipe, watched, silent);
}

/// The ranks form a process group of their own, led by the first.
std::vector<pid_t> fork_ranks(const std::function<void()>& body) {
  const Descriptor store = listen_on_loopback();
  std::fflush(nullptr);
  std::vector<pid_t> ids;
  for (int rank = 0; rank < kRanks; ++rank) {
    const pid_t id = fork();
    if (id < 0) throw Error("cannot fork");
    if (setpgid(id, ids.empty() ? id : ids.front()) != 0) exit_now(1);
    ids.push_back(id);
    if (id > 0) continue;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    for (const auto& [name, value] :
         local_rank_variables(rank, kRanks, port_of(store), store.number())) {
      setenv(name.c_str(), value.c_str(), /*replace=*/1);
    }
    try {
      body();
    } catch (const std::exception& error) {
      fmt::print(stderr, "{}\n", error.what());
      exit_now(1);
    }
    exit_now(0);
  }
  return ids;
}

int wait_status(pid_t id) {
  int status = -1;
  waitpid(id, &status, 0);
  return status;
}

void finish(TamperedTask& task, const Recipe& recipe) {
  for (const pid_t id : fork_ranks([&] { train_one_rank(task, recipe, std::nullopt); })) {
    EXPECT_EQ(wait_status(id), 0);
  }
}

void kill_at(const Moment& moment, TamperedTask& task, const Recipe& recipe) {
  std::vector<pid_t> ids = fork_ranks([&] { train_one_rank(task, recipe, moment); });
  EXPECT_EQ(WTERMSIG(wait_status(ids[moment.rank])), SIGKILL);
  // As under a launcher, the others go on for a while.
  if (!moment.kills_all) std::this_thread::sleep_for(10ms);
  ids.erase(ids.begin() + moment.rank);
  for (const pid_t id : ids) {
    kill(id, SIGKILL);
    wait_status(id);
  }
}

/// The name of every file, the checksum of each that has tensors, and the metrics without costs.
std::map<std::string, std::string> outcome_in(const Path& output) {
  std::map<std::string, std::string> outcome;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(output)) {
    const std::string name = entry.path().lexically_relative(output);
    // A kill just after the last save may leave one checkpoint more than `keep`.
    if (name.starts_with("tensorboard/") || name.starts_with("checkpoints/step-1")) continue;
    const bool has_weights = name.ends_with(".safetensors");
    outcome[name] = has_weights ? std::to_string(checksum(read_file(entry.path()))) : "";
  }
  std::istringstream lines(read_file(output / "metrics.jsonl"));
  for (std::string text; std::getline(lines, text);) {
    Json line = Json::parse(text);
    line.erase("seconds");
    line.erase("peak_bytes");
    outcome["metrics.jsonl"] += line.dump();
  }
  return outcome;
}

bool has_partial_entry(const Path& folder) {
  return exists(folder) &&
         std::ranges::any_of(std::filesystem::directory_iterator(folder), [](const auto& entry) {
           return entry.is_directory() && entry.path().extension() == ".partial";
         });
}

class RunKills : public TinyRuns {};

TEST_F(RunKills, AfterAKillAtAnyOfFiftyMomentsTheRunEndsAsAnUnbrokenOne) {
  // Only a process that has started no threads can be forked safely.
  if (std::getenv("LOCKSTEP_TEST_FORKS") == nullptr) {
    TestCopy fresh({.environment = {{"LOCKSTEP_TEST_FORKS", "1"}, {"OMP_NUM_THREADS", "1"}}});
    EXPECT_TRUE(fresh.process().wait().succeeded()) << fresh.errors();
    return;
  }
  // As under `--ranks`: on a busy machine Gloo would spin on the locks of preempted threads.
  const sched_param no_priority{};
  sched_setscheduler(0, SCHED_BATCH, &no_priority);
  TinyRun run = prepare("mixtral",
                        {"model.config={num_hidden_layers: 1, attention_dropout: 0.1}",
                         "train={steps: 3, global_batch: 2}", "parallel={shard: 2, expert: 2}",
                         "checkpoint={every: 1, keep: 2}", "eval.every=1",
                         data_override("data.eval", sample_lines(2))},
                        kRanks);
  TamperedTask task(std::move(run.task));
  Recipe& recipe = run.recipe;
  recipe.output = scratch / "run";
  finish(task, recipe);
  const auto unbroken = outcome_in(recipe.output);

  int saves_cut = 0;
  int exports_cut = 0;
  for (int number = 0; number < 50; ++number) {
    SCOPED_TRACE(fmt::format("moment {}", number));
    remove_all(recipe.output);
    recipe.checkpoint.async = number % 2 == 1;
    kill_at(draw_moment(number), task, recipe);
    saves_cut += has_partial_entry(checkpoints_folder(recipe)) ? 1 : 0;
    exports_cut += has_partial_entry(recipe.output) ? 1 : 0;
    finish(task, recipe);
    ASSERT_EQ(outcome_in(recipe.output), unbroken);
  }
  EXPECT_GT(saves_cut, 0);
  EXPECT_GT(exports_cut, 0);
}

}  // namespace
}  // namespace lockstep::testing::run_kills_test
