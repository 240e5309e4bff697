// The data, and how much of it an evaluation reads.

#include "base/text.h"
#include "dialects/primus/sections.h"
#include "mlperf/split_size.h"

namespace lockstep::primus {
namespace {

constexpr std::string_view kEvalSamples = "eval.samples";

std::optional<Path> read_data_root(Translation& translation) {
  const auto read = [](const Node& node) {
    const std::vector<Node> paths = items_of(node);
    if (paths.size() != 1) refuse_type(node, "one folder");
    return Path(text("a folder").read(paths.front()));
  };
  return translation.read("data_path", ValueType<Path>{.read = read}, "data.train");
}

bool is_mlperf_run(Translation& translation) {
  return translation.effective("mlperf.enabled", flag()).value_or(false);
}

/// skips_training() knows such a recipe by the origin of its empty `data.train`.
void skip_training(Translation& translation) {
  Findings& findings = translation.findings_for();
  const Origin origin = translation.origin("skip_train");
  if (translation.is_superseded("data.train")) {
    findings.error("contradiction", origin,
                   "reads no training split, but data.train is overridden; leave that out, or add "
                   "skip_train=false");
    return;
  }
  translation.set("data.train", Json::array(), "skip_train");
  findings.note("skip-train", origin,
                fmt::format("the run only evaluates, as `lockstep eval` does{}",
                            is_mlperf_run(translation) ? ", and writes no MLPerf log" : ""));
}

/// How much an evaluation is asked to read.
struct Budget {
  std::string key;
  std::optional<int64_t> samples;  ///< Unset: all.
  std::string arithmetic;
};

Budget read_budget(Translation& translation) {
  constexpr int64_t kMost = INT32_MAX;
  const auto batches = translation.read("eval_iters", whole(0, kMost), kEvalSamples);
  const std::string whole_or_part = translation.prevailing("eval_samples", "full_validation");
  const auto samples = translation.read("eval_samples", whole(1), kEvalSamples);
  const bool is_full = is_on(translation, "full_validation");
  if (samples && is_full) {
    translation.ignore({{"full_validation", "eval_samples prevails", Severity::warning,
                         std::string(kEvalSamples)}});
  }
  if (samples || is_full) {
    const bool is_typed = translation.origin("eval_iters").place.file == kCommandLine;
    translation.ignore(
        {{"eval_iters", whole_or_part + " prevails", is_typed ? Severity::warning : Severity::note,
          std::string(kEvalSamples)}});
    return {whole_or_part, samples, samples ? "an evaluation" : ""};
  }
  const int64_t batch = translation.effective("train.global_batch", whole(1, kMost)).value_or(1);
  return {"eval_iters", batches.value_or(0) * batch,
          fmt::format("an evaluation of {} × {}", batches.value_or(0), batch)};
}

void refuse_empty_budget(Translation& translation) {
  translation.findings_for().error(
      "empty-evaluation", translation.origin("eval_iters"),
      "an evaluation of no batches measures nothing, and this run depends on one; add "
      "full_validation=true, or eval_samples=N");
}

void translate_budget(Translation& translation, const Budget& budget) {
  if (!budget.samples) return;
  const std::optional<std::string> folder = translation.effective("data.eval", text());
  const auto split = folder ? mlperf::size_of_split(*folder) : std::nullopt;
  Findings& findings = translation.findings_for(kEvalSamples);
  const Origin origin = translation.origin(budget.key);
  const bool is_counted = split && !split->is_assumed;
  if (is_counted && budget.key == "eval_iters" && *budget.samples > split->samples) {
    findings.note(kDiffersUpstream, origin,
                  fmt::format("{} is more than the {} samples that there are; each is read once",
                              budget.arithmetic, with_commas(split->samples)));
    return;
  }
  translation.set(kEvalSamples, *budget.samples, budget.key);
  if (!split || *budget.samples >= split->samples) return;
  const bool is_mlperf = is_mlperf_run(translation);
  if (!is_mlperf && budget.key == "eval_samples") return;  // That is a part, chosen on purpose.
  findings.add({is_mlperf ? Severity::error : Severity::warning, "partial-evaluation", origin,
                fmt::format("{} reads {} of {}{}; to read them all, add eval_samples={}",
                            budget.arithmetic, with_commas(*budget.samples), to_string(*split),
                            is_mlperf ? ", which MLPerf does not allow" : "", split->samples)});
}

}  // namespace

void translate_data(Translation& translation) {
  const std::optional<Path> root = read_data_root(translation);
  if (root) translation.set("data.eval", (*root / "val").string(), "data_path");
  if (is_on(translation, "skip_train")) {
    skip_training(translation);
  } else if (root) {
    translation.set("data.train", (*root / "train").string(), "data_path");
  }
  translation.copy({{"empty_encodings_path", "flux.empty_encodings"}});
  if (is_on(translation, "mock_data")) {
    translation.findings_for("data.train")
        .error(
            "unsupported", translation.origin("mock_data"),
            "write data with `lockstep prepare flux --synthetic N`, name it with data_path=, and "
            "add mock_data=false");
  }
}

void translate_evaluation(Translation& translation) {
  const Budget budget = read_budget(translation);
  const bool is_off = budget.samples == 0 && !translation.is_superseded(kEvalSamples);
  if (is_off && (is_mlperf_run(translation) || is_on(translation, "skip_train"))) {
    refuse_empty_budget(translation);
  } else if (is_off && !translation.is_superseded("data.eval")) {
    translation.unset("data.eval");
    for (const char* key : {"eval_interval", "target_val_loss", "eval_timestep_source"}) {
      translation.ignore({{key, "eval_iters is 0, which turns evaluation off"}});
    }
    return;
  }
  if (budget.samples != 0) translate_budget(translation, budget);
  translation.copy({{"eval_interval", "eval.every"},
                    {"target_val_loss", "eval.target_loss"},
                    {"eval_timestep_source", "flux.eval_timesteps", "equidistant"}});
  translation.require({{"multiple_validation_sets", false}}, "data.eval");
  translation.read("val_num_workers", whole(0));
  translation.ignore({{"val_num_workers", "an evaluation reads each sample once, with no workers"},
                      {"eval_purge_memory", "an evaluation's memory is always reused"}});
}

}  // namespace lockstep::primus
