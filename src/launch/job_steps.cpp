#include "launch/job_steps.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "data/preparation.h"
#include "infer/runner.h"
#include "launch/job_paths.h"
#include "stream/folder.h"

namespace lockstep::jobs {
namespace {

using Words = std::vector<std::string>;

/// A path that cannot be taken for an option.
std::string operand(const std::string& path) { return path.starts_with('-') ? "./" + path : path; }

template <typename T>
void add_option(Words& words, std::string_view name, const std::optional<T>& value) {
  if (value) words.push_back(fmt::format("{}={}", name, *value));
}

Words text_arguments(const JobTask& task) {
  Words words{"prepare", "text"};
  for (const std::string& input : task.text.inputs) words.push_back(operand(input));
  add_option(words, "--output", task.text.output);
  for (const auto& [name, theirs] : task.text.columns) {
    words.push_back(fmt::format("--column={}={}", name, theirs));
  }
  if (task.text.loss_on)
    words.push_back(fmt::format("--loss-on={}", data::name_of(*task.text.loss_on)));
  return words;
}

Words generation_arguments(const GenerationSettings& settings) {
  Words words{"generate", operand(settings.model.value_or("MODEL")), "--json",
              "--prompt=" + settings.prompt, fmt::format("--max-tokens={}", settings.max_tokens)};
  add_option(words, "--draft", settings.draft);
  add_option(words, "--draft-tokens", settings.draft_tokens);
  if (settings.precision == Precision::bf16) words.emplace_back("--precision=bf16");
  return words;
}

Words arguments_of(const Job& job, const JobTask& task) {
  const std::string recipe = operand(recipe_file(job, task));
  if (task.command == TaskCommand::train) {
    if (task.training.accept_changes) return {"train", recipe, "--accept-changes"};
    return {"train", recipe};
  }
  if (task.command == TaskCommand::prepare_states) return {"prepare", "states", recipe};
  Words words = task.command == TaskCommand::generate ? generation_arguments(task.generation)
                                                      : text_arguments(task);
  add_option(words, "--tokenizer", task.tokenizer);
  add_option(words, "--chat-template", task.chat_template);
  return words;
}

}  // namespace

std::vector<std::string> Step::local_arguments() const {
  Words words = arguments;
  if (ranks > 1) words.push_back(fmt::format("--ranks={}", ranks));
  return words;
}

Path recipe_file(const Job& job, const JobTask& task) {
  return launch_folder(job) / (task.name + ".recipe.yaml");
}

Step main_step(const Job& job, const JobTask& task) {
  Step step{.name = task.name,
            .arguments = arguments_of(job, task),
            .ranks = task.ranks.value_or(1),
            .log = logs_folder(job) / (task.name + ".log")};
  if (task.command == TaskCommand::generate) step.result = logs_folder(job) / (task.name + ".json");
  return step;
}

std::vector<Step> replica_steps(const Job& job, const JobTask& task) {
  std::vector<Step> steps;
  for (int64_t index = 0; index < task.replicas(); ++index) {
    const std::string name = fmt::format("replica-{}", index);
    steps.push_back({.name = name,
                     .arguments = {"serve", operand(recipe_file(job, task)), "--name=" + name},
                     .ranks = replica_ranks(*task.recipe),
                     .log = logs_folder(job) / fmt::format("{}.{}.log", task.name, name),
                     .announcement = stream::stream_folder(*task.recipe) / (name + ".json")});
  }
  return steps;
}

}  // namespace lockstep::jobs
