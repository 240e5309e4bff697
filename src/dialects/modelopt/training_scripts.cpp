// The two scripts that train: a recipe with its overrides, and the variables around it.

#include <algorithm>

#include "base/error.h"
#include "dialects/modelopt/scripts.h"
#include "dialects/modelopt/sections.h"
#include "recipe/yaml.h"

namespace lockstep::modelopt {
namespace {

constexpr const char* kUsualExport = "/scratchspace/export";
constexpr int64_t kUsualLoggingSteps = 100;

RecipeSource read_config(ScriptTask& script) {
  jobs::JobTask& task = script.task;
  RecipeSource source{.home = task.place, .defaults = Defaults::dflash_yaml, .task = task.name};
  const std::optional<Node> config = script.call.option({"--config"});
  if (!config) {
    task.findings.error("missing-key", task.origin("args"),
                        "names no recipe; add --config dflash.yaml");
    return source;
  }
  source.home = config->origin.place.line > 0 ? config->origin.place : task.place;
  const Path file = script.paths.rewritten(spelling(*config));
  if (file.filename() == "dflash.yaml" && !exists(file)) {
    task.findings.note(
        "built-in-recipe", config->origin,
        fmt::format("{} is not here, so Lockstep's own copy of its values is used", file.string()));
    return source;
  }
  try {
    Node document = read_yaml_file(file, task.findings);
    if (!recognises(document)) throw InputError("{} is no Model-Optimizer recipe", file.string());
    source.document = std::move(document);
    source.defaults = Defaults::schema;
  } catch (const InputError& error) {
    task.findings.error("bad-recipe", config->origin,
                        fmt::format("{}; only dflash.yaml is built in", error.what()));
  }
  return source;
}

/// The limits on the final loss and accuracy.
void translate_limits(ScriptTask& script) {
  script.set("max_loss", script.call.typed_variable("MAX_FINAL_LOSS"));
  script.set("min_accuracy", script.call.typed_variable("MIN_FINAL_ACC"));
}

void report_python_settings(ScriptCall& call) {
  call.ignore({"OVERRIDE_TRANSFORMERS", "PATCH_FSDP2_BUFFERS_TF457"},
              "it changes Model-Optimizer's Python packages");
  call.ignore({"EXPORT_EXTRA_ARGS"}, "it configures Model-Optimizer's exporter");
}

/// Makes the recipe. The arguments come after what `source` holds, and the command line's last.
void finish_recipe(ScriptTask& script, RecipeSource source,
                   const std::vector<Override>& overrides) {
  jobs::JobTask& task = script.task;
  for (const Override& change : script.call.overrides()) source.apply(change);
  for (const Override& change : overrides) source.apply(change);

  // Model-Optimizer judges the last loss that it logged, which is a mean since the one before.
  jobs::TrainingSettings& training = task.training;
  if ((training.max_loss || training.min_accuracy) && !task.is_set("final_steps")) {
    const Node* period = source.document.find_value("training.logging_steps");
    const bool is_count = period != nullptr && period->scalar.is_number_integer();
    training.final_steps =
        is_count ? std::max<int64_t>(1, period->scalar.get<int64_t>()) : kUsualLoggingSteps;
  }
  task.recipe = translate(std::move(source), task.findings);
  if (!task.recipe->is_set("output")) task.recipe->output = Path("/scratchspace") / task.name;
}

void compare_served_model(ScriptTask& script, const std::optional<Node>& served) {
  const Recipe& recipe = *script.task.recipe;
  if (!served || !recipe.model.from || script.is_same_path(spelling(*served), *recipe.model.from)) {
    return;
  }
  script.task.findings.warning(
      "no-effect", served->origin,
      fmt::format("has no effect here: the target is the recipe's {}, and not {}",
                  *recipe.model.from, spelling(*served)));
}

/// The streaming script never hands these to its trainer.
void report_accelerate(ScriptTask& script) {
  jobs::JobTask& task = script.task;
  if (const auto config = script.call.variable("ACCELERATE_CONFIG")) {
    task.findings.warning(
        "no-effect", config->origin,
        fmt::format("has no effect, here or in Model-Optimizer, whose streaming script ignores it "
                    "and runs plain data parallelism (DDP), not FSDP2; to shard, add "
                    "{}.parallel.shard=-1",
                    task.name));
  }
  if (const auto precision = script.call.variable("MIXED_PRECISION")) {
    task.findings.warning(
        "no-effect", precision->origin,
        fmt::format("has no effect, here or in Model-Optimizer, whose streaming script ignores it "
                    "and always runs bf16. Lockstep follows training.bf16, and runs trainers "
                    "and replicas in {}",
                    task.recipe->precision == Precision::bf16 ? "bf16" : "fp32"));
  }
}

void report_server_settings(ScriptTask& script) {
  ScriptCall& call = script.call;
  const int64_t length = script.task.recipe->data.seq_length;
  if (const auto limit = call.typed_variable("SERVE_MAX_MODEL_LEN")) {
    const bool is_too_short = limit->scalar.is_number() && limit->scalar <= length;
    script.task.findings.add(
        {is_too_short ? Severity::warning : Severity::note, "no-effect", limit->origin,
         "has no effect here: a replica keeps no cache" +
             (is_too_short ? fmt::format("; vLLM would need more than the rows' {} tokens", length)
                           : "")});
  }
  call.ignore({"SERVE_MAX_NUM_SEQS"}, "HS_POOL_SLOTS bounds the samples that a replica holds");
  call.ignore({"SERVE_GPU_MEM_UTIL", "SERVE_EXTRA_ARGS", "SERVE_CPU_OFFLOAD_GB"},
              "it configures vLLM");
  call.ignore({"SERVE_HOST", "SERVE_PORT", "SERVE_ADVERTISE_IP", "HS_SIDECAR_PORT"},
              "replicas take free ports and announce them; serve.listen chooses their address");
  call.ignore({"SERVE_GPU", "TRAIN_GPUS"},
              "replicas take a node's first GPUs, and trainers the rest");
  call.ignore({"NIXL_BACKENDS"}, "states always travel over UCX");
}

}  // namespace

void translate_plain_training(ScriptTask& script) {
  translate_limits(script);
  const std::vector<Override> overrides = script.settle_keys();
  finish_recipe(script, read_config(script), overrides);
  jobs::JobTask& task = script.task;
  if (!task.training.export_link) {
    task.training.export_link = task.recipe->output / "exported-checkpoint-final";
  }
  compare_served_model(script, script.call.variable("HF_MODEL_CKPT"));
  report_python_settings(script.call);
  script.call.ignore({"ACCELERATE_CONFIG", "MIXED_PRECISION"},
                     "parallel.shard and training.bf16 decide the sharding and the precision");
}

void translate_streamed_training(ScriptTask& script) {
  ScriptCall& call = script.call;
  jobs::JobTask& task = script.task;
  const Origin home{join_keys(task.name, "script"), task.place};
  translate_limits(script);
  script.set("replicas", call.typed_variable("SERVE_NODES"));
  script.set("ready_seconds", call.typed_variable("SERVE_READY_TIMEOUT"));
  script.set("export_link", call.variable("EXPORT_PATH").value_or(from_json(kUsualExport, home)));
  const std::vector<Override> overrides = script.settle_keys();

  RecipeSource source = read_config(script);
  source.apply({"data.mode", from_json("streaming", home)});
  if (task.slurm.nodes > 1 && task.slurm.gpus_per_node > 1) {
    source.apply(
        {"serve.tensor", from_json(task.slurm.gpus_per_node, task.origin("slurm.gpus_per_node"))});
  }
  const std::optional<Node> served = call.variable("HF_MODEL_CKPT");
  if (served) source.apply({"model.model_name_or_path", *served});
  for (const auto& [name, native] :
       {std::pair("EAGLE_CAPTURE_IDS", "draft.capture_layers"),
        std::pair("SERVE_TP", "serve.tensor"), std::pair("HS_POOL_SLOTS", "serve.slots"),
        std::pair("HS_MAX_TOKENS", "serve.max_tokens"),
        std::pair("STREAMING_NUM_WORKERS", "stream.prefetch")}) {
    if (const auto value = call.typed_variable(name)) source.apply({native, *value});
  }
  finish_recipe(script, std::move(source), overrides);
  compare_served_model(script, served);
  report_accelerate(script);
  report_server_settings(script);
  report_python_settings(call);
}

}  // namespace lockstep::modelopt
