#include "launch/job_paths.h"

#include <algorithm>

#include "engine/output.h"

namespace lockstep::jobs {
namespace {

/// Absolute, and ending in a slash.
std::string as_prefix(const Path& path) {
  return (std::filesystem::absolute(path) / "").lexically_normal().string();
}

class InputList {
 public:
  void add(TaskInput::Kind kind, const std::optional<std::string>& path, Origin origin) {
    if (path) inputs_.push_back({kind, *path, std::move(origin)});
  }

  void add_file(const std::optional<std::string>& path, Origin origin) {
    add(TaskInput::Kind::data, path, std::move(origin));
  }

  void add_model(const std::optional<std::string>& name, Origin origin) {
    if (name && !is_hub_name(*name)) add(TaskInput::Kind::model, name, std::move(origin));
  }

  void add_tokenizer(const std::optional<std::string>& name, Origin origin) {
    if (name && name != "bytes" && !is_hub_name(*name)) add_file(name, std::move(origin));
  }

  void add_recipe(const Recipe& recipe, TaskCommand command) {
    add_model(recipe.model.from, recipe.origin("model.from"));
    add(TaskInput::Kind::model, recipe.lora.from, recipe.origin("lora.from"));
    add(TaskInput::Kind::model, recipe.draft.from, recipe.origin("draft.from"));
    add_file(recipe.checkpoint.resume_from, recipe.origin("checkpoint.resume_from"));
    if (command == TaskCommand::train && recipe.draft.states == StateSupply::offline) {
      add_file(recipe.draft.dump, recipe.origin("draft.dump"));
      return;
    }
    const DataSettings& data = recipe.data;
    for (const DataSource& source : data.train) add_file(source.path, recipe.origin("data.train"));
    for (const DataSource& source : data.eval.sources) {
      add_file(source.path, recipe.origin("data.eval"));
    }
    add_tokenizer(data.tokenizer, recipe.origin("data.tokenizer"));
    add_file(data.chat_template, recipe.origin("data.chat_template"));
    add_file(recipe.flux.empty_encodings, recipe.origin("flux.empty_encodings"));
  }

  std::vector<TaskInput> take() { return std::move(inputs_); }

 private:
  std::vector<TaskInput> inputs_;
};

}  // namespace

std::vector<TaskInput> inputs_of(const JobTask& task) {
  InputList list;
  if (task.recipe) list.add_recipe(*task.recipe, task.command);
  for (const std::string& file : task.text.inputs) list.add_file(file, task.origin("inputs"));
  list.add_model(task.generation.model, task.origin("model"));
  list.add_file(task.generation.draft, task.origin("draft"));
  list.add_tokenizer(task.tokenizer, task.origin("tokenizer"));
  list.add_file(task.chat_template, task.origin("chat_template"));
  return list.take();
}

std::vector<TaskOutput> outputs_of(const JobTask& task) {
  if (task.text.output) return {{*task.text.output, task.origin("output")}};
  if (!task.recipe) return {};
  const Recipe& recipe = *task.recipe;
  if (task.command == TaskCommand::train) {
    const Origin origin = recipe.origin("output");
    return {{export_folder(recipe), origin}, {recipe.output / kSummaryFile, origin}};
  }
  if (!recipe.draft.dump) return {};
  return {{*recipe.draft.dump, recipe.origin("draft.dump")}};
}

bool is_same_path(const Path& one, const Path& other) { return as_prefix(one) == as_prefix(other); }

bool makes(const JobTask& task, const Path& path) {
  const auto has_it = [&](const Path& folder) {
    return as_prefix(path).starts_with(as_prefix(folder));
  };
  if (std::ranges::any_of(outputs_of(task), has_it, &TaskOutput::path)) return true;
  if (task.command != TaskCommand::train) return false;
  const std::optional<std::string>& link = task.training.export_link;
  return is_same_path(path, task.recipe->output) || has_it(checkpoints_folder(*task.recipe)) ||
         (link && has_it(*link));
}

const JobTask* maker_of(const Job& job, const Path& path) {
  const auto found =
      std::ranges::find_if(job.tasks, [&](const JobTask& task) { return makes(task, path); });
  return found != job.tasks.end() ? &*found : nullptr;
}

bool is_hub_name(const std::string& name) {
  const Path path = name;
  return path.is_relative() && !name.starts_with('.') && path.extension() != ".json" &&
         std::ranges::count(name, '/') <= 1 && !is_present(*path.begin());
}

}  // namespace lockstep::jobs
