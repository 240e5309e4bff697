#include <dlfcn.h>
#include <gtest/gtest.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstdio>

#include "support/scratch.h"
#include "weights/export.h"
#include "weights/toy.h"

// This program stands between its libraries and the C library's calls that change a folder, so that
// a child can get a real SIGKILL just before any one of them.

namespace {

std::atomic<int> calls_until_kill = 0;  // Zero or less: never.

void count_call() {
  if (calls_until_kill.fetch_sub(1) == 1) kill(getpid(), SIGKILL);
}

template <typename Function>
Function* unless_killed(const char* name) {
  count_call();
  return reinterpret_cast<Function*>(dlsym(RTLD_NEXT, name));
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
extern "C" {
ssize_t write(int file, const void* bytes, size_t count) {
  return unless_killed<decltype(write)>("write")(file, bytes, count);
}
// A kill spares the page cache, so waiting for the disk would only slow the tests.
int fsync(int /*file*/) {
  count_call();
  return 0;
}
int rename(const char* from, const char* to) noexcept {
  return unless_killed<decltype(rename)>("rename")(from, to);
}
int remove(const char* path) noexcept { return unless_killed<decltype(remove)>("remove")(path); }
int unlinkat(int folder, const char* path, int flags) noexcept {
  return unless_killed<decltype(unlinkat)>("unlinkat")(folder, path, flags);
}
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

namespace lockstep::testing {
namespace {

/// Whether a child that runs `work` got as far as that call.
bool is_killed_at(int call, const std::function<void()>& work) {
  const pid_t child = fork();
  if (child == 0) {
    calls_until_kill = call;
    _exit(error_of(work) == "(no error)" ? 0 : 1);
  }
  int status = 0;
  EXPECT_EQ(waitpid(child, &status, 0), child);
  const bool is_killed = WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL;
  EXPECT_TRUE(is_killed || status == 0) << "status " << status;
  return is_killed;
}

/// Two ranks, and few tensors, so that there are few calls.
void on_two_ranks(const std::function<void(ToyRank&)>& body) {
  Declarations model{.layers = 1};
  Scope(model, {.name = "only", .layer = 0}).declare({.name = "weight", .shape = {4, 2}});
  on_ranks({.data = 2, .shard = 2}, body, model);
}

/// What the same command does each time: resumes, and saves each step up to the last.
void run_until(int last, const Path& checkpoints, const CheckpointSettings& settings) {
  on_two_ranks([&](const ToyRank& rank) {
    Findings findings;
    int step = 0;
    if (const auto newest = newest_checkpoint(checkpoints, rank.groups, findings)) {
      step = static_cast<int>(newest->progress().step);
      newest->load(rank.plan, rank.state());
      rank.expect_state(step);
    }
    EXPECT_TRUE(findings.all().empty());
    CheckpointWriter writer(checkpoints, settings, rank.context());
    while (++step <= last) {
      rank.set(step);
      writer.save({.step = step}, rank.state());
    }
    writer.finish();
  });
}

void expect_whole_checkpoints(const Path& checkpoints) {
  EXPECT_TRUE(newest_checkpoint_path(checkpoints));
  on_two_ranks([&](const ToyRank& rank) {
    for (const std::string& name : names_in(checkpoints)) {
      if (!Path(name).has_extension()) open_verified(checkpoints / name, rank.groups);
    }
  });
}

TEST(Kill, DuringASaveLosesOnlyThatSave) {
  for (const bool async : {false, true}) {
    const CheckpointSettings settings{.keep = 1, .async = async};
    std::set<Names> states;
    bool is_killed = true;
    for (int call = 1; is_killed; ++call) {
      SCOPED_TRACE(call);
      const Scratch scratch;
      run_until(1, scratch.path(), settings);
      is_killed = is_killed_at(call, [&] { run_until(2, scratch.path(), settings); });
      states.insert(names_in(scratch.path()));
      expect_whole_checkpoints(scratch.path());
      run_until(3, scratch.path(), settings);
      EXPECT_EQ(names_in(scratch.path()), Names{"step-3"});
    }
    const std::set<Names> phases{{"step-1", "step-2.partial"},
                                 {"step-1", "step-2"},
                                 {"step-1.removing", "step-2"},
                                 {"step-2"}};
    EXPECT_EQ(states, phases);
  }
}

TEST(Kill, DuringAnExportLeavesNoPartialModel) {
  const auto export_to = [](const Path& folder) {
    on_two_ranks([&](const ToyRank& rank) {
      rank.set(1);
      export_model(folder, rank.context(), rank.store, std::nullopt);
    });
  };
  int call = 1;
  for (bool is_killed = true; is_killed; ++call) {
    SCOPED_TRACE(call);
    const Scratch scratch;
    const Path folder = scratch / "export";
    export_to(folder);
    const std::string weights = read_file(folder / "model.safetensors");
    is_killed = is_killed_at(call, [&] { export_to(folder); });
    // Between two renames the older export has another name.
    const Path whole =
        std::filesystem::exists(folder) ? folder : scratch / "export.lockstep-replaced";
    EXPECT_EQ(names_in(whole), (Names{"config.json", "model.safetensors"}));
    EXPECT_EQ(read_file(whole / "model.safetensors"), weights);
    export_to(folder);
    EXPECT_EQ(names_in(scratch.path()), Names{"export"});
  }
  EXPECT_GT(call, 10);
}

}  // namespace
}  // namespace lockstep::testing
