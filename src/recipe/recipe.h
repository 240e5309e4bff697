#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/files.h"
#include "base/finding.h"
#include "recipe/draft_settings.h"
#include "recipe/flux_settings.h"
#include "recipe/node.h"

// The typed recipe. Members are named as their keys, and their initial values are the defaults.
// The schema documents each key.

namespace lockstep {

/// Layers `first` to `last`, inclusive; written "3" or "0-2".
struct LayerRange {
  int64_t first = 0;
  int64_t last = 0;

  bool operator==(const LayerRange&) const = default;
};
using LayerRanges = std::vector<LayerRange>;

enum class TaskKind : uint8_t { lm, dflash, flux };
enum class DeviceChoice : uint8_t { automatic, cpu, cuda };
enum class Precision : uint8_t { fp32, bf16 };

struct ModelSettings {
  std::optional<std::string> from;
  Node config;
};

struct DataSource {
  std::string path;
  std::optional<double> weight;
};

/// Either files, or a fraction of the training data, or neither.
struct EvalData {
  std::vector<DataSource> sources;
  std::optional<double> fraction;

  bool is_given() const { return !sources.empty() || fraction.has_value(); }
};

enum class LossOn : uint8_t { replies, all };

/// How `.bin/.idx` corpora become samples.
struct MegatronSettings {
  std::optional<int64_t> seed;     ///< Else the recipe's.
  std::optional<int64_t> samples;  ///< The size of the sample order, which a longer run replays.
  std::optional<int64_t> eval_samples;
  std::vector<double> split;  ///< Shares of the sequences: training, evaluation, unused.
  std::optional<int64_t> eod;
  std::optional<int64_t> pad;
  bool mask_eod_loss = false;
  bool reset_positions = false;
  bool reset_attention = false;

  bool has_eval_share() const { return split.size() > 1 && split[1] > 0; }
};

struct DataSettings {
  std::vector<DataSource> train;
  EvalData eval;
  std::map<std::string, std::string> columns;  ///< Our name → the file's.
  std::optional<std::string> tokenizer;
  std::optional<std::string> chat_template;  ///< A Jinja file, in place of the tokenizer's.
  int64_t seq_length = 1024;
  bool shuffle = true;
  bool pack = true;
  LossOn loss_on = LossOn::replies;
  MegatronSettings megatron;
};

/// The global batch grows from `start` by `increment`, evenly over the first `samples` samples.
struct BatchRamp {
  int64_t start = 0;
  int64_t increment = 0;
  int64_t samples = 0;
};

enum class Recompute : uint8_t { none, full, selective };

/// The parts of a layer that selective recompute can name. Written with dots: `mlp.experts`.
enum class Module : uint8_t {
  attention,
  mlp,
  mlp_activation,
  mlp_experts,
  mlp_experts_activation,
  mlp_shared,
  mlp_shared_activation,
  residual,
};

struct TrainSettings {
  int64_t steps = 100;
  std::optional<double> epochs;  ///< Replaces `steps`.
  int64_t global_batch = 8;
  int64_t micro_batch = 1;
  std::optional<BatchRamp> batch_ramp;
  double clip_norm = 1.0;  ///< 0 turns clipping off.
  Recompute recompute = Recompute::none;
  /// Recomputed whole. Unset: every layer under `full`, none under `selective`.
  /// The multi-token prediction layer follows the last layer in number.
  std::optional<LayerRanges> recompute_layers;
  /// Under `selective`. Unset: the MLPs and the residual mixing of every layer.
  std::optional<std::map<Module, LayerRanges>> recompute_modules;
  std::optional<int64_t> loss_chunks;  ///< The least number of pieces in which logits are made.
};

enum class OptimizerKind : uint8_t { adamw, muon };

/// `steps` Newton-Schulz iterations X ← aX + (bA + cA²)X, where A = XXᵀ.
struct NewtonSchulzPhase {
  std::array<double, 3> coefficients{3.4445, -4.775, 2.0315};
  int64_t steps = 5;
};

struct MuonSettings {
  double momentum = 0.95;
  bool nesterov = true;
  double matched_rms = 0.2;
  std::vector<NewtonSchulzPhase> schedule{NewtonSchulzPhase{}};
  std::vector<std::string> adamw{"embedding.weight", "head.weight"};  ///< Globs on our names.
  double gather_gb = 1;         ///< Cap on the momentum that an owner gathers at once.
  double newton_schulz_gb = 1;  ///< Cap on one batch of same-shaped matrices.
  double update_gb = 1;         ///< Cap on the updates that a rank receives at once.
};

struct OptimizerSettings {
  OptimizerKind type = OptimizerKind::adamw;
  double lr = 3e-4;
  std::array<double, 2> betas{0.9, 0.95};
  double eps = 1e-8;
  double weight_decay = 0.1;
  MuonSettings muon;
  std::optional<double> qk_clip;  ///< The largest attention logit allowed.
};

enum class ScheduleKind : uint8_t { constant, linear, cosine, polynomial, wsd };

struct ScheduleSettings {
  ScheduleKind type = ScheduleKind::constant;
  int64_t warmup_steps = 0;
  std::optional<double> warmup_ratio;  ///< Replaces `warmup_steps`.
  double start_lr = 0;
  double end_lr = 0;
  double power = 1;                    ///< Of `polynomial`.
  std::optional<int64_t> decay_steps;  ///< The last steps of `wsd`. Unset: a tenth of the run.
};

enum class BalanceScope : uint8_t { sequence, batch };

struct MoeSettings {
  double balance_loss = 0;
  BalanceScope balance_scope = BalanceScope::sequence;
  double bias_update_rate = 0;
  bool force_balance = false;
};

struct MtpSettings {
  double loss_weight = 0.3;
};

/// Low-rank adapters. With any, all other weights are frozen.
struct LoraSettings {
  std::optional<int64_t> rank;
  std::optional<double> alpha;  ///< An adapter's output is scaled by alpha / rank.
  double dropout = 0;
  std::optional<std::vector<std::string>> targets;
  std::optional<std::string> from;  ///< A PEFT adapter folder to start from.
};

/// `one_f_one_b` is written "1f1b", and is interleaved when there are several chunks.
enum class PipelineSchedule : uint8_t { one_f_one_b, gpipe };
enum class ContextMethod : uint8_t { colossal, ulysses };
/// Whether sharded gradients are reduced after every micro-batch, or kept whole until the last.
enum class Accumulation : uint8_t { sharded, whole };

struct ParallelSettings {
  int64_t tensor = 1;
  int64_t pipeline = 1;
  int64_t chunks = 1;
  int64_t context = 1;
  int64_t expert = 1;
  int64_t shard = 1;  ///< -1: all data-parallel ranks.
  PipelineSchedule schedule = PipelineSchedule::one_f_one_b;
  std::vector<LayerRanges> stages;  ///< For each stage, one range a chunk. Empty: spread evenly.
  bool overlap_p2p = true;
  bool overlap_b_f = false;
  ContextMethod context_method = ContextMethod::colossal;
  Accumulation accumulation = Accumulation::sharded;
  /// A tensor-parallel plan as transformers writes it: a style for each pattern.
  std::map<std::string, std::string> plan;
  int64_t timeout_seconds = 600;
};

struct CheckpointSettings {
  int64_t every = 500;  ///< 0 turns saving off; otherwise the last step is saved too.
  int64_t keep = 3;
  bool async = false;
  bool save_optimizer = true;
  std::optional<std::string> resume_from;  ///< Used when `output` has no checkpoint of its own.
};

struct EvalSettings {
  int64_t every = 0;
  std::optional<int64_t> every_samples;  ///< Replaces `every`.
  std::optional<int64_t> samples;        ///< How many an evaluation reads. Unset: all.
  std::optional<double> target_loss;     ///< The run stops at an evaluation that reaches it.
};

struct ProfileSettings {
  bool enabled = false;
  int64_t first_step = 1;
  int64_t last_step = 1;
  std::optional<std::vector<int64_t>> ranks;  ///< Unset: all.
  std::optional<std::string> output;          ///< Unset: `profile` in the run's output.
  bool operators = true;                      ///< Also record ATen's operators.
  bool memory = false;
};

struct Recipe {
  TaskKind task = TaskKind::lm;
  Path output;
  int64_t seed = 42;
  DeviceChoice device = DeviceChoice::automatic;
  Precision precision = Precision::fp32;
  ModelSettings model;
  DataSettings data;
  TrainSettings train;
  OptimizerSettings optimizer;
  ScheduleSettings schedule;
  MoeSettings moe;
  MtpSettings mtp;
  LoraSettings lora;
  DraftSettings draft;
  StreamSettings stream;
  ServeSettings serve;
  FluxSettings flux;
  MlperfSettings mlperf;
  ParallelSettings parallel;
  CheckpointSettings checkpoint;
  EvalSettings eval;
  ProfileSettings profile;

  std::string file;                                    ///< The recipe as the user named it.
  std::map<std::string, Origin, std::less<>> origins;  ///< By native key, for keys that were set.

  bool is_set(std::string_view key) const { return origins.contains(key); }

  /// Where the user set this native key; for a default, the key itself and the recipe's file.
  Origin origin(std::string_view key) const {
    const auto found = origins.find(key);
    return found != origins.end() ? found->second : Origin{std::string(key), {file}};
  }
};

}  // namespace lockstep
