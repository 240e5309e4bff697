// The sections optimizer and lr_scheduler.

#include <algorithm>

#include "dialects/mindformers/parameter_names.h"
#include "dialects/mindformers/sections.h"
#include "recipe/compounds.h"

namespace lockstep::mindformers {
namespace {

using Phases = std::vector<NewtonSchulzPhase>;

/// `[[triple, count], …]`
Phases read_segments(const Node& list) {
  Phases phases;
  for (const Node& segment : list.children) {
    if (segment.kind != Node::Kind::list || segment.children.size() != 2) {
      refuse_type(segment, "[[a, b, c], count]");
    }
    phases.push_back({reals<3>(kAnyNumber).read(segment.children[0]),
                      whole(1, INT32_MAX).read(segment.children[1])});
  }
  return phases;
}

void translate_newton_schulz(Translation& translation) {
  const std::string key = "optimizer.ns_coefficients";
  const std::string steps_key = "optimizer.ns_steps";
  const std::string native = "optimizer.muon.schedule";
  const auto steps = translation.read(steps_key, whole(1), native);
  const Node* written = translation.find(key);
  const bool has_segments = written != nullptr && !written->children.empty() &&
                            written->children.front().kind == Node::Kind::list;
  if (!has_segments) {
    NewtonSchulzPhase phase;
    phase.coefficients =
        translation.read(key, reals<3>(kAnyNumber), native).value_or(phase.coefficients);
    phase.steps = steps.value_or(phase.steps);
    translation.set(native, newton_schulz_schedule().write({phase}), steps ? steps_key : key);
    return;
  }
  const auto phases = translation.read(key, ValueType<Phases>{.read = read_segments}, native);
  if (!phases) return;
  translation.set(native, newton_schulz_schedule().write(*phases), key);
  int64_t total = 0;
  for (const NewtonSchulzPhase& phase : *phases) total += phase.steps;
  if (steps.value_or(total) == total) return;
  translation.findings_for(native).warning(
      "no-effect", translation.origin(steps_key),
      fmt::format(
          "is {0}, but the segments of ns_coefficients decide, and add up to {1} iterations; "
          "set it to {1}, or change the segments",
          steps.value_or(total), total));
}

void translate_adamw_patterns(Translation& translation) {
  const std::string key = "optimizer.adamw_include";
  const std::string native = "optimizer.muon.adamw";
  const auto written = translation.read(key, list_of(text("a glob")), native);
  const GlobTranslation globs = translate_globs(
      translation,
      written.value_or(std::vector<std::string>{"*word_embeddings*", "*output_layer*"}));
  translation.set(native, globs.native, key);
  if (!written) return;
  for (const std::string& glob : globs.unmatched) {
    translation.findings_for(native).warning(
        "unmatched-pattern", translation.origin(key),
        fmt::format("'{}' matches no parameter; it must match a whole name, such as "
                    "decoder.layers.0.self_attention.linear_qb.weight",
                    glob));
  }
  if (globs.in_part.empty()) return;
  translation.findings_for(native).error(
      "unsupported", translation.origin(key),
      fmt::format("matches {}, but not the matrix that shares its parameter here; name both of "
                  "linear_q_down_proj and linear_kv_proj, or of linear_wkv and linear_wgate",
                  globs.in_part.front()));
}

void translate_qk_clip(Translation& translation) {
  const std::string key = "optimizer.qk_clip_enabled";
  const std::string threshold = "optimizer.qk_clip_threshold";
  if (!translation.read(key, flag(), "optimizer.qk_clip").value_or(true)) {
    translation.ignore({{threshold, "qk_clip_enabled is false"}});
    return;
  }
  translation.copy({{threshold, "optimizer.qk_clip", 100.0}});
  if (translation.effective("parallel.chunks", whole(1)).value_or(1) > 1) {
    translation.findings_for("optimizer.qk_clip")
        .note(kDiffersUpstream, translation.origin(key),
              "every layer is clipped; MindFormers would clip only the first chunk of each stage");
  }
}

void translate_muon(Translation& translation) {
  translation.copy({{"optimizer.adamw_betas", "optimizer.betas", Json::array({0.95, 0.95})},
                    {"optimizer.adamw_eps", "optimizer.eps", 1e-8},
                    {"optimizer.momentum", "optimizer.muon.momentum", 0.95},
                    {"optimizer.nesterov", "optimizer.muon.nesterov", true},
                    {"optimizer.matched_adamw_rms", "optimizer.muon.matched_rms", 0.2},
                    {"optimizer.phase0_batch_memory_gb", "optimizer.muon.gather_gb"},
                    {"optimizer.ns_batch_memory_gb", "optimizer.muon.newton_schulz_gb"},
                    {"optimizer.phase4_batch_memory_gb", "optimizer.muon.update_gb"}});
  translate_newton_schulz(translation);
  translate_adamw_patterns(translation);
  translate_qk_clip(translation);
  translation.read("optimizer.comm_strategy", one_of({"allgather", "allgather_deredundency"}));
  translation.ignore({
      {"optimizer.comm_strategy", "each matrix has one owner, which gives both strategies' result"},
      {"optimizer.betas", "Muon reads adamw_betas", Severity::warning, "optimizer.betas"},
      {"optimizer.eps", "Muon reads adamw_eps", Severity::warning, "optimizer.eps"},
  });
}

void translate_adamw(Translation& translation) {
  translation.copy({{"optimizer.betas", "optimizer.betas", Json::array({0.9, 0.95})},
                    {"optimizer.eps", "optimizer.eps", 1e-8}});
  for (const char* name :
       {"adamw_betas", "adamw_eps", "adamw_include", "momentum", "nesterov", "matched_adamw_rms",
        "ns_steps", "ns_coefficients", "qk_clip_enabled", "qk_clip_threshold", "comm_strategy",
        "phase0_batch_memory_gb", "ns_batch_memory_gb", "phase4_batch_memory_gb"}) {
    translation.ignore(
        {{join_keys("optimizer", name), "only Muon reads it, and the type is AdamW"}});
  }
}

void translate_warmup(Translation& translation) {
  const std::string ratio = "lr_scheduler.warmup_ratio";
  const std::string steps = "lr_scheduler.warmup_steps";
  translation.copy({{"lr_scheduler.warmup_lr_init", "schedule.start_lr"}});
  if (translation.prevailing(ratio, steps) == steps) {
    translation.copy({{steps, "schedule.warmup_steps"}});
    return;
  }
  translation.copy({{ratio, "schedule.warmup_ratio"}});
  translation.ignore(
      {{steps, "warmup_ratio is set too, and wins", Severity::warning, "schedule.warmup_ratio"}});
}

/// The source gives the step at which the decay starts, and the native key how long it lasts.
void translate_decay_start(Translation& translation) {
  const std::string key = "lr_scheduler.decay_start_steps";
  const std::string native = "schedule.decay_steps";
  if (translation.effective("schedule.type", text()) != "wsd") {
    translation.ignore(
        {{key, "the schedule is not WarmUpStableDecayLR", Severity::warning, "schedule.type"}});
    return;
  }
  Findings& findings = translation.findings_for(native);
  const auto start = translation.read(key, whole(0), native);
  const auto steps = translation.effective("train.steps", whole(1));
  if (start && steps) {
    translation.set(native, std::max<int64_t>(*steps - *start, 0), key);
    if (*start < *steps) return;
    findings.warning(
        "no-effect", translation.origin(key),
        fmt::format("the run ends after {} steps, before the decay starts at {}; lower it", *steps,
                    *start));
  } else if (start || !translation.is_superseded("schedule.type")) {
    findings.error(
        "missing-key", translation.origin(key),
        fmt::format("WarmUpStableDecayLR needs this and a number of steps; set both, or {}",
                    native));
  }
}

}  // namespace

void translate_optimizer(Translation& translation) {
  translation.choose(
      {"optimizer.type",
       "optimizer.type",
       {{"AdamW", "adamw"}, {"Muon", "muon"}, {"adamw", "adamw"}, {"muon", "muon"}}});
  translation.copy({{"optimizer.weight_decay", "optimizer.weight_decay", 0.01}});
  translation.ignore({{"optimizer.use_fused_adamw", "AdamW has one implementation"}});
  if (translation.effective("optimizer.type", text()) == "muon") {
    translate_muon(translation);
  } else {
    translate_adamw(translation);
  }
}

void translate_lr_scheduler(Translation& translation) {
  const std::string key = "lr_scheduler.type";
  if (translation.find(key) == nullptr) {
    translation.findings_for("schedule.type")
        .error("missing-key", translation.origin(key),
               "is required; ConstantWarmUpLR is the simplest");
  }
  translation.choose({key,
                      "schedule.type",
                      {{"ConstantWarmUpLR", "constant"},
                       {"LinearWithWarmUpLR", "linear"},
                       {"CosineWithWarmUpLR", "cosine"},
                       {"PolynomialWithWarmUpLR", "polynomial"},
                       {"WarmUpStableDecayLR", "wsd"}}});
  translation.copy({{"lr_scheduler.learning_rate", "optimizer.lr", 1e-5},
                    {"lr_scheduler.power", "schedule.power"}});
  const auto type = translation.effective("schedule.type", text());
  if (type == "linear") {
    translation.ignore({{"lr_scheduler.lr_end", "LinearWithWarmUpLR ends at 0", Severity::warning,
                         "schedule.end_lr"}});
  } else {
    const double end = type == "polynomial" || type == "wsd" ? 1e-7 : 0.0;
    translation.copy({{"lr_scheduler.lr_end", "schedule.end_lr", end}});
  }
  translate_warmup(translation);
  translate_decay_start(translation);
}

}  // namespace lockstep::mindformers
