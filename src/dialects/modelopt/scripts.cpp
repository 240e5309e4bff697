// The scripts around training: making the data, dumping states, and trying the export.

#include "dialects/modelopt/scripts.h"

#include "dialects/jobs/task_keys.h"
#include "dialects/modelopt/sections.h"
#include "recipe/bind.h"
#include "recipe/load.h"
#include "recipe/scalar.h"
#include "recipe/values.h"

namespace lockstep::modelopt {
namespace {

/// Where make_dataset.sh leaves its result, whatever its arguments.
constexpr const char* kDataset = "/scratchspace/data/train.jsonl";

/// The dump must be of the draft and the rows that it will be used for.
void adopt_from_reader(ScriptTask& script, const std::string& dump, Node& tree) {
  for (const jobs::JobTask& other : script.job.tasks) {
    if (other.command != jobs::TaskCommand::train || !other.recipe) continue;
    const Recipe& reader = *other.recipe;
    if (!reader.draft.dump || !script.is_same_path(*reader.draft.dump, dump)) continue;
    const Node keys = from_json(jobs::written_keys(reader), {});
    for (const char* key :
         {"device", "precision", "data.tokenizer", "data.seq_length", "draft.layers"}) {
      const Node* value = keys.find_value(key);
      if (value == nullptr || tree.has(key)) continue;
      tree.put(key, from_json(to_json(*value), reader.origin(key)));
    }
    return;
  }
}

Node recipe_of_dump(ScriptTask& script) {
  const Origin home{script.task.name, script.task.place};
  Node tree =
      from_json({{"task", "dflash"}, {"data", {{"pack", false}, {"loss_on", "all"}}}}, home);
  const auto set = [&](std::string_view key, const std::optional<Node>& value) {
    if (value) tree.put(key, *value);
  };
  const auto number = [&](std::string_view name) {
    std::optional<Node> value = script.call.option({name});
    if (value) assign_typed(*value, spelling(*value));
    return value;
  };
  set("model.from", script.call.variable("HF_MODEL_CKPT"));
  set("data.train", script.call.option({"--input-data"}));
  set("data.chat_template", script.call.option({"--chat-template"}));
  set("draft.dump", script.call.option({"--output-dir"}));
  set("data.seq_length", number("--max-seq-len"));
  set("draft.max_samples", number("--debug-max-num-conversations"));
  if (const auto replies = script.call.switch_named({"--answer-only-loss"})) {
    tree.put("data.loss_on", from_json("replies", *replies));
  }
  return tree;
}

/// DRAFT_CKPT_DIR names a training run, in which Model-Optimizer looks for exported-checkpoint-*.
void find_export_in(ScriptTask& script, const Node& run) {
  const std::string folder = spelling(run);
  script.keys.put("draft", from_json((Path(folder) / "export").string(), run.origin));
  for (const jobs::JobTask& other : script.job.tasks) {
    const std::optional<std::string>& link = other.training.export_link;
    if (!link || !script.is_same_path(other.recipe->output, folder)) continue;
    if (script.is_same_path(Path(*link).parent_path(), folder)) continue;
    script.task.findings.warning(
        kDiffersUpstream, run.origin,
        fmt::format("Model-Optimizer would fail here, after all the training: it looks for "
                    "{0}/exported-checkpoint-*, but its streaming script exports to {1}. Lockstep "
                    "uses the export of {2}; DRAFT_MODEL: {1} works in both",
                    folder, *link, other.name));
  }
}

}  // namespace

std::vector<Override> ScriptTask::settle_keys() {
  std::vector<Override> of_recipe =
      jobs::override_task(task.command, keys, job_overrides, own_overrides);
  jobs::bind_task(keys, task);
  return of_recipe;
}

bool ScriptTask::is_same_path(const std::string& one, const std::string& other) {
  const auto normal = [&](const std::string& path) {
    return (Path(paths.rewritten(path)) / "").lexically_normal();
  };
  return normal(one) == normal(other);
}

void translate_make_dataset(ScriptTask& script) {
  jobs::JobTask& task = script.task;
  script.keys.put("output", from_json(kDataset, {task.name, task.place}));
  if (const auto origin = script.call.switch_named({"--full-conversations"})) {
    task.findings.note("no-effect", *origin, "has no effect here: conversations are always whole");
  }
  if (const auto sources = script.call.option({"-f", "--config-file"})) {
    const Path ending = Path(script.paths.rewritten(spelling(*sources))).extension();
    if (ending == ".yaml" || ending == ".yml") {
      task.findings.note("no-effect", sources->origin,
                         fmt::format("is not read: Lockstep downloads no data sets, and prepares "
                                     "the conversations that {}.inputs names",
                                     task.name));
    } else {
      script.set("inputs", sources);
    }
  }
  if (const std::vector<Node> files = script.call.operands(); !files.empty()) {
    script.set("inputs",
               Node{.kind = Node::Kind::list, .children = files, .origin = files[0].origin});
  }
  script.settle_keys();
}

void translate_dump(ScriptTask& script) {
  jobs::JobTask& task = script.task;
  Node tree = recipe_of_dump(script);
  const std::optional<Node> layers = script.call.option({"--aux-layers"});
  if (!layers || layers->scalar != "dflash") {
    task.findings.error("unsupported", layers ? layers->origin : task.origin("args"),
                        "only a DFlash draft's layers can be dumped; give --aux-layers dflash");
  }
  if (const auto origin = script.call.switch_named({"--trust_remote_code"})) {
    task.findings.note("no-effect", *origin, "has no effect here: a model's own code is never run");
  }
  for (const Override& change : script.settle_keys()) apply_override(tree, change);
  if (const Node* dump = tree.find_value("draft.dump")) {
    adopt_from_reader(script, spelling(*dump), tree);
  }
  task.recipe = bind_recipe(tree, task.place.file, task.findings);
}

void translate_smoke_test(ScriptTask& script) {
  ScriptCall& call = script.call;
  script.set("model", call.variable("HF_MODEL_CKPT"));
  script.set("ranks", call.typed_variable("TP_SIZE"));
  script.set("draft_tokens", call.typed_variable("NUM_SPEC_TOKENS"));
  script.set("max_tokens", call.typed_variable("MAX_OUTPUT_TOKENS"));
  script.set("min_acceptance", call.typed_variable("MIN_ACCEPTANCE_LENGTH"));
  if (const std::optional<Node> draft = call.variable("DRAFT_MODEL")) {
    script.set("draft", draft);
    call.ignore({"DRAFT_CKPT_DIR"}, "DRAFT_MODEL names the draft");
  } else if (const std::optional<Node> run = call.variable("DRAFT_CKPT_DIR")) {
    find_export_in(script, *run);
  }
  if (const auto method = call.variable("SPEC_METHOD"); method && method->scalar != "dflash") {
    script.task.findings.error(
        "unsupported", method->origin,
        fmt::format("{} is not implemented; only dflash is", spelling(*method)));
  }
  call.ignore({"MAX_MODEL_LEN", "ENFORCE_EAGER", "REASONING_PARSER", "DISABLE_PREFIX_CACHING"},
              "it configures vLLM");
  script.settle_keys();
  if (!script.task.generation.draft) {
    script.task.findings.error("missing-key", script.task.origin("environment"),
                               "names no draft to try; set DRAFT_MODEL or DRAFT_CKPT_DIR");
  }
}

}  // namespace lockstep::modelopt
