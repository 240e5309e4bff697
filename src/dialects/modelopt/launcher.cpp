#include "dialects/modelopt/launcher.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>

#include "base/error.h"
#include "dialects/jobs/job_keys.h"
#include "dialects/jobs/task_keys.h"
#include "dialects/modelopt/scripts.h"

namespace lockstep::modelopt {
namespace {

using jobs::read_key;
using jobs::TaskCommand;

constexpr const char* kScratch = "/scratchspace";
constexpr const char* kUsualTime = "04:00:00";
constexpr int kMostNumberedTasks = 100;

struct Script {
  std::string_view name;
  TaskCommand command;
  void (*translate)(ScriptTask&);
};
constexpr std::array kScripts{
    Script{"make_dataset.sh", TaskCommand::prepare_text, translate_make_dataset},
    Script{"dump_offline_data_hf.sh", TaskCommand::prepare_states, translate_dump},
    Script{"dflash_online_training.sh", TaskCommand::train, translate_plain_training},
    Script{"train_eagle_streaming.sh", TaskCommand::train, translate_streamed_training},
    Script{"vllm_smoke_test.sh", TaskCommand::generate, translate_smoke_test}};

const std::vector<std::string> kTaskKeys{"script", "args", "inline",    "environment",
                                         "skip",   "reqs", "reqs_file", "slurm_config"};
const std::vector<std::string> kPipelineKeys{"global_vars", "skip", "note", "allow_to_fail"};

/// `environment` may be a list of maps, and an override needs one map.
void merge_environment(Node& task) {
  const Node* listed = task.find_value("environment");
  if (listed == nullptr) return;
  Node map{.kind = Node::Kind::map, .key = listed->key, .origin = listed->origin};
  for (const Node& item : items_of(*listed)) {
    if (item.kind != Node::Kind::map) refuse_type(item, "NAME: value");
    for (const Node& entry : item.children) map.put(entry);
  }
  task.put(std::move(map));
}

/// Takes the tasks out of the pipeline, in order, each with its name as its key.
std::vector<Node> take_tasks(Node& pipeline) {
  std::vector<Node> tasks;
  for (int number = 0; number < kMostNumberedTasks; ++number) {
    const std::string name = fmt::format("task_{}", number);
    if (const Node* task = pipeline.find_value(name)) tasks.push_back(*task);
    pipeline.erase(name);
  }
  if (const Node* listed = pipeline.find_value("tasks")) {
    if (!tasks.empty()) throw BadValue("contradiction", *listed, "cannot stand beside task_N");
    tasks = items_of(*listed);
    for (size_t index = 0; Node& task : tasks) task.key = fmt::format("task_{}", index++);
    pipeline.erase("tasks");
  }
  if (tasks.empty()) throw BadValue("missing-key", pipeline, "has no task_0, and no other task");
  for (Node& task : tasks) {
    if (task.kind != Node::Kind::map) refuse_type(task, "a map with a script");
    merge_environment(task);
    assign_keys(task, task.key);
  }
  return tasks;
}

GlobalVars read_global_vars(const Node& pipeline, Findings& findings) {
  GlobalVars globals;
  const Node* given = pipeline.find_value("global_vars");
  if (given == nullptr) return globals;
  if (given->kind != Node::Kind::map) refuse_type(*given, "a map from names to text");
  jobs::report_unknown_keys(
      *given, {"hf_model", "hf_data", "hf_local", "output_dir", "draft_model"}, findings);
  for (const Node& entry : given->children) {
    if (const auto value = read_key(*given, entry.key, text(), findings))
      globals[entry.key] = *value;
  }
  return globals;
}

const Script* find_script(const Node& source, jobs::JobTask& task) {
  std::vector<std::string_view> names;
  const Node* named = source.find_value("script");
  const Node* commands = source.find_value("inline");
  for (const Script& script : kScripts) {
    const bool matches = named != nullptr && Path(spelling(*named)).filename() == script.name;
    if (matches && commands == nullptr) return &script;
    names.push_back(script.name);
  }
  const Node& at_fault = commands != nullptr ? *commands : named != nullptr ? *named : source;
  const std::string fault = &at_fault == named ? spelling(*named) + " is not a known script"
                                               : "Lockstep runs no inline commands";
  task.findings.error("unknown-script", at_fault.origin,
                      fmt::format("{}; use one of the scripts {}, or add {}.skip=true",
                                  &at_fault == &source ? "names no script" : fault,
                                  fmt::join(names, ", "), task.name));
  return nullptr;
}

void translate_slurm_config(const Node& config, Node& keys, Findings& findings) {
  if (config.kind != Node::Kind::map) refuse_type(config, "a map of settings");
  const std::vector<std::string> copied{"nodes",   "gpus_per_node", "time",   "partition",
                                        "account", "qos",           "segment"};
  std::vector<std::string> known{"_factory_", "ntasks_per_node", "container", "requeue", "array"};
  known.insert(known.end(), copied.begin(), copied.end());
  jobs::report_unknown_keys(config, known, findings);
  for (const std::string& key : copied) {
    if (const Node* value = config.find_value(key)) keys.put("slurm." + key, *value);
  }
  read_key(config, "_factory_", one_of({"slurm_factory"}), findings);
  if (read_key(config, "requeue", flag(), findings) == false) {
    keys.put("slurm.requeues", from_json(0, config.find("requeue")->origin));
  }
  if (read_key(config, "ntasks_per_node", whole(1), findings) > 1) {
    findings.note("no-effect", config.find("ntasks_per_node")->origin,
                  "has no effect here: each rank is one of Slurm's tasks");
  }
  if (const Node* image = config.find_value("container")) {
    findings.note("no-effect", image->origin,
                  fmt::format("the image {} is unused, since it does not have Lockstep; "
                              "--container names one that does",
                              spelling(*image)));
  }
  if (const Node* array = config.find_value("array")) {
    findings.error("unsupported", array->origin,
                   "job arrays are not implemented; remove it. A training task requeues itself "
                   "at its time limit");
  }
}

/// The native keys that do not depend on the script.
Node common_keys(const Node& source, const Node& pipeline, Findings& findings) {
  Node keys = from_json({{"slurm", {{"gpus_per_node", 1}, {"time", kUsualTime}}}}, source.origin);
  jobs::report_unknown_keys(source, kTaskKeys, findings);
  if (const Node* skip = source.find_value("skip")) keys.put(*skip);
  for (const char* key : {"skip", "allow_to_fail"}) {
    const Node* shared = pipeline.find_value(key);
    if (shared != nullptr && shared->scalar != false) keys.put(*shared);
  }
  for (const char* key : {"reqs", "reqs_file"}) {
    if (const Node* packages = source.find_value(key)) {
      findings.note("no-effect", packages->origin, "has no effect here: nothing is installed");
    }
  }
  if (const Node* config = source.find_value("slurm_config")) {
    translate_slurm_config(*config, keys, findings);
  }
  return keys;
}

/// What every task is read with.
struct Pipeline {
  Node keys;
  GlobalVars globals;
  std::vector<Override> overrides;
  std::vector<Node> tasks;  ///< With the overrides in the launcher's own keys applied.
};

bool is_launcher_key(const Override& change) {
  return std::ranges::count(kTaskKeys, change.key.substr(0, change.key.find('.'))) > 0;
}

void translate_task(const Pipeline& pipeline, size_t index, const Script* known, jobs::Job& job,
                    jobs::PathMap& paths) {
  jobs::JobTask& task = job.tasks[index];
  const Node& source = pipeline.tasks[index];
  ScriptTask script{task,
                    job,
                    paths,
                    ScriptCall(source, pipeline.globals, task.findings),
                    common_keys(source, pipeline.keys, task.findings),
                    pipeline.overrides,
                    jobs::overrides_within(task.name, pipeline.overrides)};
  std::erase_if(script.own_overrides, is_launcher_key);
  for (Override& change : script.own_overrides) {
    substitute(change.value, pipeline.globals, task.findings);
  }
  // What the command line says of one task beats what it says of all.
  std::erase_if(script.job_overrides, [&](const Override& change) {
    const Node* own = script.keys.find_value(change.key);
    return own != nullptr && own->origin.place.file == kCommandLine;
  });
  if (known == nullptr) {
    script.settle_keys();
    return;
  }
  known->translate(script);
  Node passed_on;
  passed_on.put("environment", script.call.finish());
  if (!passed_on.children.front().children.empty()) jobs::bind_task(passed_on, task);
}

Pipeline read_pipeline(Node& document, std::vector<Override> overrides, Findings& findings) {
  constexpr std::string_view kPrefix = "pipeline.";
  Pipeline pipeline{.keys = *document.find("pipeline")};
  pipeline.tasks = take_tasks(pipeline.keys);
  for (auto& [key, value] : overrides) {
    if (key.starts_with(kPrefix)) key.erase(0, kPrefix.size());
    if (key == "job_name" || key == "output" || key == "hf_local") document.put(key, value);
    if (std::ranges::count(kPipelineKeys, key.substr(0, key.find('.'))) > 0) {
      pipeline.keys.put(key, value);
    }
  }
  for (Node& task : pipeline.tasks) {
    for (const Override& change : jobs::overrides_within(task.key, overrides)) {
      if (is_launcher_key(change)) task.put(change.key, change.value);
    }
    merge_environment(task);
  }
  jobs::report_unknown_keys(document, {"job_name", "pipeline", "output", "hf_local"}, findings);
  jobs::report_unknown_keys(pipeline.keys, kPipelineKeys, findings);
  pipeline.globals = read_global_vars(pipeline.keys, findings);
  pipeline.overrides = std::move(overrides);
  return pipeline;
}

}  // namespace

bool is_launcher_file(const Node& document) {
  const Node* pipeline = document.find("pipeline");
  return pipeline != nullptr && pipeline->kind == Node::Kind::map;
}

void read_launcher_file(jobs::Job& job, Node document, const Path& file,
                        const std::vector<Override>& overrides, jobs::PathMap& paths) {
  const Pipeline pipeline = read_pipeline(document, overrides, job.findings);
  jobs::name_job(job, document, "job_name", file);
  paths.add_default(kScratch, job.output);
  if (document.find_value("output") == nullptr) job.output = paths.rewritten(kScratch);
  if (const auto models = read_key(document, "hf_local", text("a folder"), job.findings)) {
    paths.add_default("/hf-local", *models);
  }

  std::vector<const Script*> scripts;
  for (const Node& source : pipeline.tasks) {
    jobs::JobTask& task =
        job.tasks.emplace_back(jobs::JobTask{.name = source.key, .place = source.origin.place});
    scripts.push_back(find_script(source, task));
    task.command = scripts.back() != nullptr ? scripts.back()->command : TaskCommand::generate;
  }
  // The other tasks take after the training that they serve.
  for (const bool trains : {true, false}) {
    for (size_t index = 0; index < scripts.size(); ++index) {
      if ((job.tasks[index].command == TaskCommand::train) != trains) continue;
      translate_task(pipeline, index, scripts[index], job, paths);
    }
  }
  for (jobs::JobTask& task : job.tasks) paths.rewrite(task);
  std::vector<std::string> job_keys{"job_name", "output", "hf_local", "slurm"};
  job_keys.insert(job_keys.end(), kPipelineKeys.begin(), kPipelineKeys.end());
  jobs::report_stray_overrides(job, pipeline.overrides, job_keys);
}

}  // namespace lockstep::modelopt
