#include "recipe/setting_table.h"

namespace lockstep {
namespace {

ValueType<std::array<int64_t, 2>> height_and_width() {
  using Size = std::array<int64_t, 2>;
  const std::string description = "a list of two even numbers";
  const auto read = [=](const Node& node) {
    const std::vector<int64_t> sides = list_of(whole(2, 4096)).read(node);
    if (sides.size() != 2 || sides[0] % 2 != 0 || sides[1] % 2 != 0) refuse_type(node, description);
    return Size{sides[0], sides[1]};
  };
  return {description, read, [](const Size& size) { return Json(size); }};
}

void add_flux(SettingTable& table, FluxSettings& flux, const Condition& used) {
  table.enter("flux");
  table.add("latent_size", flux.latent_size, height_and_width(),
            "Height and width of a latent. A token is a patch of 2 × 2.", used);
  table.add("text_tokens", flux.text_tokens, whole(1, 1 << 16), "Tokens in a prompt's encoding.",
            used);
  table.add("latents", flux.latents, choice<LatentMode>({"resample", "presampled"}),
            "`resample` draws each latent anew from its stored mean and variance; `presampled` "
            "takes the mean as the latent.",
            used);
  table.add("vae_scale", flux.vae_scale, real(kPositive), "Multiplies a latent, after the shift.",
            used);
  table.add("vae_shift", flux.vae_shift, real(kAnyNumber), "Is taken off a latent.", used);
  table.add("timesteps", flux.timesteps, choice<TimestepSampling>({"uniform", "logit_normal"}),
            "How training draws its timesteps.", used);
  table.add("prompt_dropout", flux.prompt_dropout, real(kZeroToOne),
            "The share of training samples that get the empty prompt.", used);
  table.add("empty_encodings", flux.empty_encodings, optional(text("a folder")),
            "Holds the empty prompt. Unset: `empty_encodings`, inside or beside the data.", used);
  table.add("eval_timesteps", flux.eval_timesteps,
            optional(choice<EvalTimesteps>({"dataset", "equidistant"})),
            "For a sample that stores no timestep: `dataset` fails, and `equidistant` takes its "
            "index mod 8. Unset: `dataset`.",
            used);
}

void add_mlperf(SettingTable& table, MlperfSettings& mlperf, const Condition& is_flux) {
  const Condition used{"mlperf.enabled is true", mlperf.enabled, Severity::note};
  const auto word = optional(text());
  table.enter("mlperf");
  table.add("enabled", mlperf.enabled, flag(),
            "Runs under [MLPerf's rules](mlperf.md), and writes their log.",
            {{is_flux.text, is_flux.holds, Severity::error}});
  table.add("log", mlperf.log, optional(text("a file")), "Unset: `MLLOG_OUTPUT_FILE`.", used);
  table.add("org", mlperf.org, word, "Unset: `MLLOG_SUBMISSION_ORG`.", used);
  table.add("division", mlperf.division, optional(one_of({"closed", "open"})),
            "Unset: `MLLOG_SUBMISSION_DIVISION`.", used);
  table.add("platform", mlperf.platform, word, "Unset: `MLLOG_SUBMISSION_PLATFORM`.", used);
  table.add("linear_precision", mlperf.linear_precision, word,
            "Unset: `MLLOG_LOWEST_NUMERICAL_PRECISION_IN_LINEAR`.", used);
  table.add("attention_precision", mlperf.attention_precision, word,
            "Unset: `MLLOG_LOWEST_NUMERICAL_PRECISION_IN_ATTN`.", used);
  table.add("communication_precision", mlperf.communication_precision, word,
            "Unset: `MLLOG_LOWEST_NUMERICAL_PRECISION_IN_COMM`.", used);
  table.add("clear_caches", mlperf.clear_caches, optional(flag()),
            "Drops the page cache first. Unset: `MLPERF_CLEAR_CACHES`.", used);
  table.add("config_filename", mlperf.config_filename, word,
            "The recipe's name in the log. Unset: `EXP`.", used);
  table.add("warmup_steps", mlperf.warmup_steps, whole(0),
            "Steps on synthetic data before the clock starts. They leave no trace.", used);
}

}  // namespace

void add_flux_sections(SettingTable& table, Recipe& recipe) {
  const Condition used{"task is flux", recipe.task == TaskKind::flux};
  add_flux(table, recipe.flux, used);
  add_mlperf(table, recipe.mlperf, used);
}

}  // namespace lockstep
