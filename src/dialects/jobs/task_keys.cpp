#include "dialects/jobs/task_keys.h"

#include <algorithm>
#include <cctype>

#include "recipe/compounds.h"
#include "recipe/setting_table.h"

namespace lockstep::jobs {
namespace {

constexpr int64_t kMostOfACount = int64_t{1} << 20;
constexpr int64_t kMostOfANode = 1024;
constexpr int64_t kMostSeconds = int64_t{1} << 30;

/// Text that can stand in an #SBATCH line.
ValueType<std::string> one_line(const std::string& description) {
  ValueType<std::string> type = text(description);
  type.read = [description](const Node& node) {
    std::string value = text(description).read(node);
    const auto is_control = [](unsigned char letter) { return std::iscntrl(letter) != 0; };
    if (std::ranges::any_of(value, is_control)) refuse_type(node, description + " on one line");
    return value;
  };
  return type;
}

ValueType<std::string> time_limit() {
  ValueType<std::string> type = text("a time limit such as 90 (minutes), 04:00:00 or 1-12");
  type.read = [any = type](const Node& node) {
    std::string limit = any.read(node);
    if (!seconds_in_time_limit(limit) && limit != "UNLIMITED") refuse_type(node, any.description);
    return limit;
  };
  return type;
}

ValueType<std::string> long_option() {
  ValueType<std::string> type = one_line("a long option such as --mem=0");
  type.read = [any = type](const Node& node) {
    std::string option = any.read(node);
    if (!option.starts_with("--")) refuse_type(node, any.description);
    return option;
  };
  return type;
}

/// A list, or one item alone.
ValueType<std::vector<std::string>> one_or_more(const ValueType<std::string>& item) {
  ValueType<std::vector<std::string>> type = list_of(item);
  type.read = [list = type](const Node& node) {
    return list.read({.kind = Node::Kind::list, .children = items_of(node)});
  };
  return type;
}

bool is_variable_name(const std::string& name) {
  const auto is_allowed = [](unsigned char letter) {
    return std::isalnum(letter) != 0 || letter == '_';
  };
  return !name.empty() && std::isdigit(static_cast<unsigned char>(name.front())) == 0 &&
         std::ranges::all_of(name, is_allowed);
}

ValueType<std::map<std::string, std::string>> variables() {
  using Variables = std::map<std::string, std::string>;
  const std::string description = "a map from variables' names to text";
  const auto read = [=](const Node& node) {
    if (node.kind != Node::Kind::map) refuse_type(node, description);
    Variables values;
    for (const Node& entry : node.children) {
      if (!is_variable_name(entry.key)) {
        throw BadValue("bad-name", entry, "a variable's name has only letters, digits and _");
      }
      if (!entry.children.empty()) refuse_type(entry, "text");
      if (entry.kind == Node::Kind::scalar) values[entry.key] = spelling(entry);
    }
    return values;
  };
  return {description, read, [](const Variables& values) { return Json(values); }};
}

void add_slurm(SettingTable& table, SlurmSettings& slurm) {
  table.enter("slurm");
  table.add("nodes", slurm.nodes, whole(1, kMostOfACount), {});
  table.add("gpus_per_node", slurm.gpus_per_node, whole(0, kMostOfANode), {});
  table.add("partition", slurm.partition, optional(one_line("a name")), {});
  table.add("account", slurm.account, optional(one_line("a name")), {});
  table.add("qos", slurm.qos, optional(one_line("a name")), {});
  table.add("time", slurm.time, optional(time_limit()), {});
  table.add("segment", slurm.segment, optional(whole(1, kMostOfACount)), {});
  table.add("container", slurm.container, optional(one_line("an image")), {});
  table.add("warning_seconds", slurm.warning_seconds, optional(whole(1, UINT16_MAX)), {});
  table.add("requeues", slurm.requeues, whole(0, kMostOfACount), {});
  table.add("options", slurm.options, one_or_more(long_option()), {});
}

void add_text(SettingTable& table, TextSettings& settings) {
  table.add("inputs", settings.inputs, one_or_more(text("a file")), {});
  table.add("output", settings.output, optional(text("a folder")), {});
  table.add("columns", settings.columns, column_names(), {});
  table.add("loss_on", settings.loss_on, optional(choice<LossOn>({"replies", "all"})), {});
}

void add_training(SettingTable& table, TrainingSettings& settings) {
  table.add("replicas", settings.replicas, whole(0, kMostOfANode), {});
  table.add("ready_seconds", settings.ready_seconds, whole(1, kMostSeconds), {});
  table.add("restarts", settings.restarts, whole(0, kMostOfACount), {});
  table.add("accept_changes", settings.accept_changes, flag(), {});
  table.add("export_link", settings.export_link, optional(text("a path")), {});
  table.add("max_loss", settings.max_loss, optional(real(kAnyNumber)), {});
  table.add("min_accuracy", settings.min_accuracy, optional(real(kZeroToOne)), {});
  table.add("final_steps", settings.final_steps, whole(1), {});
}

void add_generation(SettingTable& table, GenerationSettings& settings) {
  table.add("model", settings.model, optional(text("a name or a folder")), {});
  table.add("draft", settings.draft, optional(text("a folder")), {});
  table.add("prompt", settings.prompt, text(), {});
  table.add("max_tokens", settings.max_tokens, whole(1, kMostOfACount), {});
  table.add("draft_tokens", settings.draft_tokens, optional(whole(1, kMostOfACount)), {});
  table.add("precision", settings.precision, optional(choice<Precision>({"fp32", "bf16"})), {});
  table.add("min_acceptance", settings.min_acceptance, optional(real(kPositive)), {});
}

std::vector<std::string> keys_of(TaskCommand command) {
  JobTask task{.command = command};
  std::vector<std::string> keys;
  for (Setting& setting : schema_of(task)) keys.push_back(std::move(setting.key));
  return keys;
}

/// A task without a recipe also takes its settings under a recipe's names for them.
std::string own_name_for(const std::string& key) {
  if (key == "data.train") return "inputs";
  if (key == "model.from") return "model";
  constexpr std::string_view kData = "data.";
  return key.starts_with(kData) ? key.substr(kData.size()) : key;
}

void bind_section(const Node& section, const std::string& section_key, JobTask& task) {
  const std::vector<Setting> schema = schema_of(task);
  const std::vector<std::string> names = names_in(section_key, keys_of(task.command));
  for (const Node& entry : section.children) {
    const std::string key = join_keys(section_key, entry.key);
    const auto setting = std::ranges::find(schema, key, &Setting::key);
    try {
      if (std::ranges::find(names, entry.key) == names.end()) {
        throw BadValue("unknown-key", entry, unknown_key_message(entry.key, names));
      }
      if (entry.kind == Node::Kind::null) continue;
      if (setting != schema.end()) {
        setting->read(entry);
        task.origins[key] = entry.origin;
      } else if (entry.kind == Node::Kind::map) {
        bind_section(entry, key, task);
      } else {
        refuse_type(entry, "a map of settings");
      }
    } catch (const BadValue& bad) {
      task.findings.add(bad.finding());
    }
  }
}

}  // namespace

const std::vector<std::string>& command_names() {
  static const std::vector<std::string> kNames{"prepare text", "prepare states", "train",
                                               "generate"};
  return kNames;
}

bool has_recipe(TaskCommand command) {
  return command == TaskCommand::train || command == TaskCommand::prepare_states;
}

std::vector<Setting> schema_of(JobTask& task) {
  SettingTable table;
  table.add("skip", task.skip, flag(), {});
  table.add("allow_to_fail", task.allow_to_fail, flag(), {});
  if (task.command != TaskCommand::prepare_text) {
    table.add("ranks", task.ranks, optional(whole(1, kMostOfACount)), {});
  }
  if (task.command == TaskCommand::prepare_text) add_text(table, task.text);
  if (task.command == TaskCommand::train) add_training(table, task.training);
  if (task.command == TaskCommand::generate) add_generation(table, task.generation);
  if (!has_recipe(task.command)) {
    table.add("tokenizer", task.tokenizer, optional(text("a name, a folder, or bytes")), {});
    table.add("chat_template", task.chat_template, optional(text("a file")), {});
  }
  table.add("environment", task.environment, variables(), {});
  add_slurm(table, task.slurm);
  return table.take();
}

bool is_shared_key(const std::string& key) {
  return is_within(key, "slurm") || key == "ranks" || key == "replicas";
}

std::vector<Override> overrides_within(const std::string& section,
                                       const std::vector<Override>& overrides) {
  std::vector<Override> inside;
  for (const Override& change : overrides) {
    if (change.key == section || !is_within(change.key, section)) continue;
    inside.push_back({change.key.substr(section.size() + 1), change.value});
  }
  return inside;
}

std::vector<Override> override_task(TaskCommand command, Node& keys,
                                    const std::vector<Override>& of_job,
                                    const std::vector<Override>& own) {
  for (const auto& [key, value] : of_job) {
    const bool sizes_training = key == "slurm.nodes" || !is_within(key, "slurm");
    if (is_shared_key(key) && (command == TaskCommand::train || !sizes_training)) {
      keys.put(key, value);
    }
  }
  const std::vector<std::string> names = names_in("", keys_of(command));
  std::vector<Override> of_recipe;
  for (const Override& change : own) {
    const std::string name = change.key.substr(0, change.key.find('.'));
    if (!has_recipe(command)) {
      keys.put(own_name_for(change.key), change.value);
    } else if (std::ranges::find(names, name) != names.end()) {
      keys.put(change.key, change.value);
    } else {
      of_recipe.push_back(change);
    }
  }
  return of_recipe;
}

void bind_task(const Node& keys, JobTask& task) { bind_section(keys, "", task); }

}  // namespace lockstep::jobs
