#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/finding.h"
#include "recipe/recipe.h"

// A job: tasks that run in order. Members are named as their keys, and their initial values are
// the defaults. docs/launch.md documents each key.

namespace lockstep::jobs {

enum class TaskCommand : uint8_t { prepare_text, prepare_states, train, generate };

/// As a job writes it: "prepare text".
std::string_view name_of(TaskCommand command);

struct SlurmSettings {
  int64_t nodes = 1;
  int64_t gpus_per_node = 0;
  std::optional<std::string> partition;
  std::optional<std::string> account;
  std::optional<std::string> qos;
  std::optional<std::string> time;
  std::optional<int64_t> segment;
  std::optional<std::string> container;
  std::optional<int64_t> warning_seconds;  ///< Between the signal and the time limit.
  int64_t requeues = 50;
  std::vector<std::string> options;  ///< More options for sbatch.
};

struct TextSettings {
  std::vector<std::string> inputs;
  std::optional<std::string> output;
  std::map<std::string, std::string> columns;
  std::optional<LossOn> loss_on;
};

struct TrainingSettings {
  int64_t replicas = 1;
  int64_t ready_seconds = 900;
  int64_t restarts = 5;  ///< Of each replica.
  bool accept_changes = false;
  std::optional<std::string> export_link;
  std::optional<double> max_loss;
  std::optional<double> min_accuracy;
  int64_t final_steps = 10;  ///< Those two limits apply to the mean of the last so many steps.
};

struct GenerationSettings {
  std::optional<std::string> model;
  std::optional<std::string> draft;
  std::string prompt = "A train covers 120 km in 90 minutes. What is its speed? Explain each step.";
  int64_t max_tokens = 128;
  std::optional<int64_t> draft_tokens;
  std::optional<Precision> precision;
  std::optional<double> min_acceptance;
};

struct JobTask {
  std::string name;
  TaskCommand command = TaskCommand::train;
  bool skip = false;
  bool allow_to_fail = false;
  std::map<std::string, std::string> environment;
  SlurmSettings slurm;
  std::optional<int64_t> ranks;  ///< Not counting the replicas'.
  std::optional<Recipe> recipe;  ///< Of `train` and `prepare states`.
  // Of the other two commands.
  std::optional<std::string> tokenizer;
  std::optional<std::string> chat_template;
  TextSettings text;
  TrainingSettings training;
  GenerationSettings generation;

  Place place;
  std::map<std::string, Origin, std::less<>> origins;  ///< By key, for keys that were set.
  Findings findings;  ///< About this task alone. They count unless it is skipped.

  bool is_set(std::string_view key) const { return origins.contains(key); }

  /// Where the user set this key; for a default, the task itself.
  Origin origin(std::string_view key) const {
    const auto found = origins.find(key);
    return found != origins.end() ? found->second : Origin{join_keys(name, key), place};
  }

  /// How many replicas run beside its ranks.
  int64_t replicas() const {
    const bool streams = recipe && recipe->draft.states == StateSupply::stream;
    return command == TaskCommand::train && streams ? training.replicas : 0;
  }
};

struct Job {
  std::string name;
  Path output;  ///< The folder of its logs and scripts.
  std::vector<JobTask> tasks;
  Findings findings;  ///< About the job as a whole.
};

/// The job's own findings, and those of the tasks that will run.
Findings all_findings(const Job& job);

/// The keys of the recipe that are set or differ from their defaults.
Json written_keys(const Recipe& recipe);

/// As a native job writes them, recipes included. Reading that back gives the same run.
Json to_json(const JobTask& task);
Json to_json(const Job& job);

/// The seconds in one of Slurm's time limits, such as "90", "4:00:00" or "1-12".
std::optional<int64_t> seconds_in_time_limit(const std::string& limit);

}  // namespace lockstep::jobs
