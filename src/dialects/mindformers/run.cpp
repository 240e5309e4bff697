// The sections on how the run proceeds: training, checkpoint, parallelism and profiler.

#include "dialects/mindformers/sections.h"

namespace lockstep::mindformers {
namespace {

void translate_batch_ramp(Translation& translation) {
  const std::string key = "training.rampup_batch_size";
  const auto read = [](const Node& node) {
    if (node.kind != Node::Kind::list || node.children.size() != 3) {
      refuse_type(node, "[start, increment, samples]");
    }
    const std::vector<int64_t> ramp = list_of(whole(1)).read(node);
    return Json{{"start", ramp[0]}, {"increment", ramp[1]}, {"samples", ramp[2]}};
  };
  if (const auto ramp = translation.read(key, ValueType<Json>{.read = read}, "train.batch_ramp")) {
    translation.set("train.batch_ramp", *ramp, key);
  }
}

/// A path, for which the empty text means none.
std::optional<std::string> read_path(Translation& translation, const std::string& key,
                                     std::string_view native) {
  const Node* path = translation.find(key);
  if (path != nullptr && path->scalar == Json("")) return std::nullopt;
  return translation.read(key, text("a folder"), native);
}

void translate_saving(Translation& translation) {
  const std::string enabled = "checkpoint.enable_save";
  const std::string period = "checkpoint.save_interleaved_steps";
  translation.copy({{period, "checkpoint.every", 1000},
                    {"checkpoint.save_max", "checkpoint.keep", 5},
                    {"checkpoint.async_save", "checkpoint.async"}});
  if (!translation.read(enabled, flag(), "checkpoint.every").value_or(true)) {
    translation.set("checkpoint.every", 0, enabled);
    translation.ignore({{period, "enable_save is false", Severity::note, "checkpoint.every"}});
  }
  const std::string weights_only = "checkpoint.no_save_optim";
  if (const auto skips = translation.read(weights_only, flag(), "checkpoint.save_optimizer")) {
    translation.set("checkpoint.save_optimizer", !*skips, weights_only);
  }
  if (const auto folder = read_path(translation, "checkpoint.save_path", "output")) {
    translation.set("output", *folder, "checkpoint.save_path");
  }
}

void translate_loading(Translation& translation) {
  const std::string key = "checkpoint.load_path";
  const std::string weights_only = "checkpoint.no_load_optim";
  const auto folder = read_path(translation, key, {});
  if (!folder) {
    translation.ignore({{weights_only, "load_path is empty"}});
    return;
  }
  // Either native key says where the run starts, so either supersedes the path.
  const bool restarts = translation.read(weights_only, flag()).value_or(false);
  if (translation.is_superseded("model.from") ||
      translation.is_superseded("checkpoint.resume_from")) {
    return;
  }
  translation.set(restarts ? "model.from" : "checkpoint.resume_from", *folder, key);
}

void translate_pipeline(Translation& translation) {
  translation.copy({{"parallelism.pipeline_parallel", "parallel.pipeline"},
                    {"parallelism.pipeline_parallel_interleave_num", "parallel.chunks"},
                    {"parallelism.pipeline_parallel_overlap_p2p", "parallel.overlap_p2p", false},
                    {"parallelism.pipeline_parallel_overlap_b_f", "parallel.overlap_b_f"}});
  translation.choose({"parallelism.pipeline_parallel_schedule",
                      "parallel.schedule",
                      {{"1f1b", "1f1b"}, {"interleaved_1f1b", "1f1b"}, {"gpipe", "gpipe"}}});
  const std::string stages = "parallelism.pipeline_parallel_layers_per_stage";
  if (const Node* layers = translation.find(stages);
      layers != nullptr && layers->scalar != "auto") {
    translation.copy({{stages, "parallel.stages"}});
  }

  const std::string transport = "parallelism.pipeline_parallel_p2p_transport";
  const std::string name = translation.read(transport, text()).value_or("plain");
  if (name == "plain" || name == "auto") {
    translation.ignore({{transport, "stages have one transport"}});
  } else {
    translation.findings_for().warning(
        "no-effect", translation.origin(transport),
        fmt::format("has no effect here, and MindFormers documents plain and auto but not '{}'; "
                    "remove it",
                    name));
  }
}

void translate_sharding(Translation& translation) {
  const std::string degree = "parallelism.data_parallel_shard";
  translation.copy({{degree, "parallel.shard", -1}});
  if (translation.effective("parallel.shard", whole(INT64_MIN, -1))) {
    translation.set("parallel.shard", -1, degree);
  }
  const std::string key = "parallelism.sharded_accumulated_grad";
  if (const auto sharded = translation.read(key, flag(), "parallel.accumulation")) {
    translation.set("parallel.accumulation", *sharded ? "sharded" : "whole", key);
    translation.findings_for("parallel.accumulation")
        .note(
            kDiffersUpstream, translation.origin(key),
            fmt::format("is read as reducing gradients after {} micro-batch; MindFormers does not "
                        "document it, and some of its revisions refuse it",
                        *sharded ? "every" : "the last"));
  }
}

void translate_sequence_split(Translation& translation) {
  const auto is_split = [&](std::string_view native) {
    return translation.effective(native, whole(1)).value_or(1) > 1;
  };
  const std::string sequence = "parallelism.sequence_parallel";
  if (translation.read(sequence, flag()) != is_split("parallel.tensor")) {
    translation.ignore({{sequence, "it is on exactly when tensor parallelism is"}});
  }
  const std::string method = "parallelism.context_parallel_method";
  if (is_split("parallel.context")) {
    translation.copy({{method, "parallel.context_method"}});
  } else {
    translation.ignore({{method, "there is no context parallelism"}});
  }
}

}  // namespace

void translate_training(Translation& translation) {
  translation.copy({{"training.steps", "train.steps", 1000},
                    {"training.global_batch_size", "train.global_batch", 1},
                    {"training.local_batch_size", "train.micro_batch", 1},
                    {"training.max_norm", "train.clip_norm", 1.0},
                    {"training.seed", "seed", 42}});
  translate_batch_ramp(translation);
  if (translation.effective("train.clip_norm", real(kNotNegative)) == 0) {
    translation.findings_for("train.clip_norm")
        .note(kDiffersUpstream, translation.origin("training.max_norm"),
              "0 turns clipping off, as documented; MindFormers would set every gradient to zero");
  }
  translation.ignore({
      {"training.deterministic", "on a CPU, runs are always repeatable"},
      {"context", "it configures MindSpore"},
      {"callbacks", "callbacks are not run", Severity::warning},
      {"monitor.health_checkpoint", "no step is skipped for its norm", Severity::warning},
  });
  translation.ignore_all({"monitor.train_state", "monitor.tensorboard"},
                         "every run writes the same metrics into its output");
}

void translate_checkpoint(Translation& translation) {
  translate_saving(translation);
  translate_loading(translation);
  translation.ignore({
      {"checkpoint.prefix", "checkpoints are named by their step"},
      {"checkpoint.remove_redundancy", "replicas are always written once"},
  });
  translation.ignore_all({"checkpoint.load_balanced", "checkpoint.load_worker_number"},
                         "each rank reads its own slices");
}

void translate_parallelism(Translation& translation) {
  translation.copy({{"parallelism.tensor_parallel", "parallel.tensor"},
                    {"parallelism.context_parallel", "parallel.context"},
                    {"parallelism.expert_parallel", "parallel.expert"}});
  translate_pipeline(translation);
  translate_sharding(translation);
  translate_sequence_split(translation);
  translation.ignore({
      {"parallelism.data_parallel_shard_strategy",
       "parameters, gradients and optimizer state are always sharded together"},
      {"parallelism.disable_gradient_division",
       "gradients are always those of the step's mean loss"},
      {"parallelism.reshard_after_forward_policy", "gathered weights are always freed after use"},
      {"parallelism.cpu_offload", "nothing is offloaded"},
      {"parallelism.context_parallel_async", "each method has one implementation"},
      {"parallelism.enable_loss_parallel", "tensor parallelism always splits the loss"},
      {"parallelism.pipeline_parallel_microbatch_size", "the count follows from the batch sizes"},
  });
  translation.ignore_all(
      {"parallelism.moe_token_dispatcher_type", "parallelism.expert_parallel_async_d2h"},
      "tokens reach their experts in one way, by all-to-all");
  translation.ignore_all({"parallelism.enable_mc2", "parallelism.expert_parallel_use_safe_tokens"},
                         kAscendOnly);
}

void translate_profiler(Translation& translation) {
  translation.copy({{"profiler.enable_profiling", "profile.enabled"},
                    {"profiler.start_step", "profile.first_step"},
                    {"profiler.end_step", "profile.last_step"},
                    {"profiler.profiler_rank", "profile.ranks"},
                    {"profiler.profile_cpu", "profile.operators"},
                    {"profiler.profile_memory", "profile.memory"}});
  const std::string output = "profiler.output_path";
  translation.set("profile.output",
                  read_path(translation, output, "profile.output").value_or("./profile"), output);
  translation.ignore({{"profiler.with_stack", "there is no Python stack to record"}});
  translation.ignore_all({"profiler.profiler_level", "profiler.mstx"}, kAscendOnly);
}

}  // namespace lockstep::mindformers
