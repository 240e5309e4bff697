#include "launch/job_resolution.h"

#include <algorithm>
#include <numeric>

#include "base/text.h"
#include "check/check.h"
#include "dialects/bare_config.h"
#include "formats/hub.h"
#include "infer/runner.h"
#include "launch/job_paths.h"
#include "plan/degrees.h"

namespace lockstep::jobs {
namespace {

/// One for each GPU that the replicas leave. Without GPUs, the fewest that the layout allows.
int64_t trainer_ranks(JobTask& task) {
  const auto [nodes, gpus] = std::pair(task.slurm.nodes, task.slurm.gpus_per_node);
  const int64_t least = least_ranks(*task.recipe);
  if (nodes == 1) return std::max(least, gpus - (task.replicas() * replica_ranks(*task.recipe)));
  const int64_t own_nodes = nodes - (task.replicas() * nodes_of_a_replica(task));
  if (own_nodes < 1) {
    task.findings.error("too-few-nodes", task.origin("slurm.nodes"),
                        fmt::format("{} leave none of these {} nodes to the trainers; use more "
                                    "nodes, fewer replicas, or one node for all",
                                    counted(task.replicas(), "replica"), nodes));
    return least;
  }
  return gpus > 0 ? own_nodes * gpus : std::lcm(own_nodes, least);
}

void resolve_ranks(JobTask& task) {
  if (task.command == TaskCommand::prepare_states && !task.ranks) {
    task.ranks = replica_ranks(*task.recipe);
  }
  if (task.command != TaskCommand::train) return;
  if (!task.ranks) task.ranks = trainer_ranks(task);
  if (task.ranks > kMostRanks) {
    task.findings.error("out-of-range", task.origin("slurm.nodes"),
                        fmt::format("gives {} ranks, and the limit is {}; use fewer nodes",
                                    with_commas(*task.ranks), with_commas(kMostRanks)));
    task.ranks = 1;
  }
  task.recipe = with_batch_for(static_cast<int>(*task.ranks), std::move(*task.recipe));
}

/// Gives an unset key of the task the value of a recipe's key.
template <typename T>
void adopt(JobTask& task, const std::string& key, std::optional<T>& member,
           const std::optional<T>& value, const Origin& origin) {
  if (member || !value) return;
  member = value;
  task.origins[key] = origin;
}

/// The model's tokenizer, unless the model is here and has none.
std::optional<std::string> tokenizer_of_model(const Recipe& recipe) {
  if (!recipe.model.from) return std::nullopt;
  Path folder = *recipe.model.from;
  if (folder.extension() == ".json") folder = folder.has_parent_path() ? folder.parent_path() : ".";
  if (is_directory(folder) && tokenizer_files(folder).empty()) return std::nullopt;
  return folder;
}

void adopt_tokenizer(JobTask& task, const Recipe& recipe) {
  const DataSettings& data = recipe.data;
  adopt(task, "tokenizer", task.tokenizer, data.tokenizer, recipe.origin("data.tokenizer"));
  adopt(task, "chat_template", task.chat_template, data.chat_template,
        recipe.origin("data.chat_template"));
}

/// Text is prepared as its first reader would have done it.
void follow_reader(const Job& job, JobTask& task) {
  for (const JobTask& reader : job.tasks) {
    const auto is_ours = [&](const TaskInput& input) { return makes(task, input.path); };
    if (!reader.recipe || std::ranges::none_of(inputs_of(reader), is_ours)) continue;
    const Recipe& recipe = *reader.recipe;
    adopt_tokenizer(task, recipe);
    adopt(task, "tokenizer", task.tokenizer, tokenizer_of_model(recipe),
          recipe.origin("model.from"));
    adopt(task, "loss_on", task.text.loss_on, {recipe.data.loss_on}, recipe.origin("data.loss_on"));
    return;
  }
}

/// A model or a draft is tried as it was trained.
void follow_trainer(const Job& job, JobTask& task) {
  GenerationSettings& settings = task.generation;
  const std::optional<std::string> tried = settings.draft ? settings.draft : settings.model;
  const JobTask* trainer = tried ? maker_of(job, *tried) : nullptr;
  if (trainer == nullptr || trainer->command != TaskCommand::train) return;
  const Recipe& recipe = *trainer->recipe;
  adopt(task, "model", settings.model, recipe.model.from, recipe.origin("model.from"));
  adopt(task, "precision", settings.precision, {recipe.precision}, recipe.origin("precision"));
  adopt_tokenizer(task, recipe);
}

}  // namespace

int64_t nodes_of_a_replica(const JobTask& task) {
  if (task.replicas() == 0 || task.slurm.gpus_per_node == 0) return 1;
  const int64_t needed = divide_up(replica_ranks(*task.recipe), task.slurm.gpus_per_node);
  // A job that has no room for wide replicas can still run on one machine, whatever its GPUs.
  return needed * task.replicas() < task.slurm.nodes ? needed : 1;
}

void resolve(Job& job) {
  for (JobTask& task : job.tasks) {
    resolve_ranks(task);
    if (task.command == TaskCommand::prepare_text) follow_reader(job, task);
    if (task.command == TaskCommand::generate) follow_trainer(job, task);
  }
}

}  // namespace lockstep::jobs
