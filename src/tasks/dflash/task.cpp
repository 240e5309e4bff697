#include "tasks/dflash/task.h"

#include <ATen/ATen.h>
#include <fmt/format.h>

#include <utility>

#include "base/error.h"
#include "data/generated.h"
#include "models/blocks/block.h"
#include "models/draft/stored.h"
#include "plan/degrees.h"
#include "stream/client.h"
#include "tasks/dflash/dump.h"
#include "tasks/dflash/network.h"
#include "tasks/dflash/objective.h"
#include "tasks/dflash/settings.h"
#include "weights/initialise.h"
#include "weights/stored_weights.h"

namespace lockstep::dflash {
namespace {

/// The target's weights for what is borrowed, and the draft's for the rest.
class StartingWeights final : public WeightReader {
 public:
  StartingWeights(WeightReader& target, WeightReader& draft) : target_(target), draft_(draft) {}

  void read(const ParamSpec& spec, const Box& box, const at::Tensor& into) override {
    (spec.kind == ParamKind::borrowed ? target_ : draft_).read(spec, box, into);
  }

 private:
  WeightReader& target_;
  WeightReader& draft_;
};

/// For a rehearsal: a function of the tokens and their places.
HiddenStates generated_states(const Sample& sample, const DraftConfig& draft) {
  const int64_t planes = std::ssize(draft.tapped_layers) + 1;
  std::vector<float> values;
  for (size_t place = 0; place < sample.ids.size(); ++place) {
    const RandomStream stream(sample.ids[place], "generated states", place);
    for (int64_t index = 0; index < planes * draft.width; ++index)
      values.push_back(stream.normal(index));
  }
  return {at::tensor(values).view({-1, planes, draft.width})};
}

Recipe with_block_size(Recipe recipe, const DraftConfig& draft) {
  recipe.draft.block_size = draft.block_size;
  return recipe;
}

class DraftTask final : public Task {
 public:
  DraftTask(const Recipe& recipe, int ranks, DraftTarget target, const DraftConfig& draft,
            Findings& findings)
      : recipe_(with_block_size(recipe, draft)),
        target_(std::move(target)),
        source_(recipe.draft.states == StateSupply::online ? online_states(target_)
                                                           : supplied_states(target_, supplier_)),
        network_(recipe_, draft, target_.description.config, *source_),
        plan_(make_plan(recipe, ranks, network_.declarations(), findings)),
        files_{.config = exported_config(draft, to_json(recipe.draft.export_rope_scaling)),
               .names = network_.draft().names()} {}

  const Plan& plan() const override { return plan_; }
  const std::vector<TermWeight>& terms() const override { return terms_; }
  std::vector<Counter> counters() const override { return counters_for(draft().block_size); }
  std::optional<std::string> late_denominator() const override { return kSlotWeight; }
  Json metrics(const Sums& sums, Purpose purpose) const override {
    return accuracies(sums, purpose);
  }
  const ModelFiles& model_files() const override { return files_; }

  std::string describe_row() const override {
    return fmt::format("{} tokens, with up to {} blocks of {}", recipe_.data.seq_length,
                       recipe_.draft.anchors, draft().block_size);
  }

  TaskMaker miniature(Recipe& small, Scale scale, Replacements& replacements) const override {
    DraftTarget target = target_;
    DraftConfig config = draft();
    shrink(target, config, small, scale, replacements);
    if (small.draft.states != StateSupply::online)
      replacements.add({"hidden states", "the target's", "generated"});
    return [target, config](const Recipe& recipe, int ranks, Findings& findings) {
      auto task = std::make_unique<DraftTask>(recipe, ranks, target, config, findings);
      task->data_ = samples_of(generated_dataset(recipe, config.vocabulary));
      task->supplier_.fetch = [config](const Sample& sample) {
        return generated_states(sample, config);
      };
      return task;
    };
  }

  void open_weights(Findings& /*findings*/) override {
    TargetWeights weights(target_, recipe_.seed);
    if (!weights.has_layers() && recipe_.draft.states == StateSupply::online) {
      throw InputError(
          "{} holds only the target's ends, but online states take its layers too; name the whole "
          "model, or use draft.states=offline or stream",
          target_.source.weights->string());
    }
    if (target_.source.kind == ModelSource::Kind::folder) {
      const TargetIdentity identity = weights.identity();
      files_.base_digests = {{"ends", identity.ends}, {"all", identity.all}};
    }
    if (!recipe_.draft.from) return;
    start_ = locate_draft(*recipe_.draft.from, target_.description.config).source;
    files_.dtypes = check_source(*start_, draft_alone(), files_.names);
    const Json stored = to_json(start_->config);
    files_.config["torch_dtype"] =
        stored.value("dtype", stored.value("torch_dtype", Json("float32")));
  }

  void open_data(Findings& findings) override {
    if (recipe_.draft.states == StateSupply::offline) {
      Dump dump = open_dump(recipe_, target_, findings);
      data_ = std::move(dump.data);
      supplier_.fetch = std::move(dump.read_states);
      return;
    }
    data_ = open_text(recipe_, {draft().vocabulary, target_.source.companions}, findings);
    if (recipe_.draft.states == StateSupply::online) return;
    client_ = std::make_unique<StateClient>(recipe_, origin_of(target_, recipe_));
    supplier_ = {.fetch = [this](const Sample& sample) { return client_->fetch(sample.ids); },
                 .expect = [this](const Sample& sample) { client_->prefetch(sample.ids); }};
  }

  void load_initial_weights(const ParamStore& store) const override {
    TargetWeights target(target_, recipe_.seed);
    InitialWeights fresh(recipe_.seed);
    const Declarations alone = draft_alone();
    const std::unique_ptr<WeightReader> stored =
        start_ ? lockstep::open_weights(*start_, alone, files_.names) : nullptr;
    StartingWeights weights(target, stored ? *stored : fresh);
    fill(plan_, store, weights);
  }

  int64_t rows(Purpose purpose) const override {
    const Samples* samples = samples_for(purpose);
    return samples != nullptr ? samples->size() : 0;
  }

  Json data_report() const override {
    Json report = data_.report;
    if (client_) report["stream"] = client_->report();
    return report;
  }

  Counts count(const BatchRequest& request) const override {
    Counts counts;
    const Blocks blocks = blocks_of(request, counts);
    counts.terms = {std::ssize(blocks.scored())};
    return counts;
  }

  std::unique_ptr<MicroBatch> micro_batch(const BatchRequest& request, const ParamStore& store,
                                          const Groups& groups,
                                          std::optional<TrainingStep> training) const override {
    Counts unused;
    const std::optional<double> scale =
        training ? std::optional(training->term_scales.at(kLoss)) : std::nullopt;
    return network_.bind(blocks_of(request, unused), upcoming_samples(request), plan_, store,
                         groups, scale);
  }

 private:
  const DraftConfig& draft() const { return network_.draft().config(); }

  Declarations draft_alone() const {
    Declarations declarations;
    const DraftModel model(draft(), declarations);
    return declarations;
  }

  const Samples* samples_for(Purpose purpose) const {
    return (purpose == Purpose::training ? data_.train : data_.eval).get();
  }

  Sample sample_of(const BatchRequest& request, int64_t row) const {
    if (request.is_shape_only) return made_up_sample(recipe_.data.seq_length);
    const Samples& samples = *samples_for(request.purpose);
    return samples.at(
        request.purpose == Purpose::training ? sample_in_row(recipe_, samples.size(), row) : row);
  }

  // An evaluation's anchors are the same each time, so that its losses can be compared.
  Blocks blocks_of(const BatchRequest& request, Counts& counts) const {
    const AnchorRule rule{draft().block_size, recipe_.draft.anchors, recipe_.data.seq_length};
    const char* purpose = request.purpose == Purpose::training ? "anchors" : "evaluation anchors";
    Blocks blocks(draft().block_size, draft().mask_token);
    for (int64_t row = request.rows.begin; row < std::min(request.rows.end, request.row_limit);
         ++row) {
      Sample sample = sample_of(request, row);
      ++counts.rows;
      ++counts.samples;
      counts.tokens += std::ssize(sample.ids);
      const std::vector<int64_t> anchors =
          draw_anchors(sample, rule, RandomStream(recipe_.seed, purpose, row));
      blocks.add(std::move(sample), anchors);
    }
    return blocks;
  }

  /// Those of this rank's micro-batch that lies `stream.prefetch` samples ahead.
  std::vector<Sample> upcoming_samples(BatchRequest request) const {
    if (!client_ || request.is_shape_only || recipe_.stream.prefetch == 0) return {};
    const int64_t size = request.rows.size();
    request.rows = shifted(request.rows,
                           round_up(recipe_.stream.prefetch, size) * plan_.mesh.size(Axis::data));
    Counts unused;
    return blocks_of(request, unused).samples();
  }

  Recipe recipe_;
  DraftTarget target_;
  StateSupplier supplier_;
  std::unique_ptr<StateSource> source_;
  Network network_;
  Plan plan_;
  ModelFiles files_;
  std::vector<TermWeight> terms_{{.name = kLoss}};
  std::optional<ModelSource> start_;
  Data data_;
  std::unique_ptr<StateClient> client_;
};

}  // namespace
}  // namespace lockstep::dflash

namespace lockstep {

std::unique_ptr<Task> plan_dflash_task(const Recipe& recipe, int ranks, Findings& findings) {
  std::optional<DraftTarget> target = read_target(recipe, findings);
  if (!target) return nullptr;
  const DraftConfig draft = dflash::configure_draft(recipe, *target, findings);
  dflash::check_settings(recipe, draft, findings);
  return std::make_unique<dflash::DraftTask>(recipe, ranks, std::move(*target), draft, findings);
}

}  // namespace lockstep
