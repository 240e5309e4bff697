#include "tasks/flux/task.h"

#include <ATen/ATen.h>

#include <utility>

#include "models/flux/folder.h"
#include "models/flux/model.h"
#include "tasks/flux/batch.h"
#include "tasks/flux/checks.h"
#include "tasks/flux/loss.h"
#include "tasks/flux/miniature.h"

namespace lockstep::flux {
namespace {

class FluxMicroBatch final : public MicroBatch {
 public:
  FluxMicroBatch(const Model& model, Pass pass, Batch batch, at::TensorOptions options,
                 std::optional<double> gradient_scale)
      : model_(model),
        pass_(std::move(pass)),
        batch_(std::move(batch)),
        options_(options),
        gradient_scale_(gradient_scale) {}

  void forward(UnitId unit, int /*segment*/, Flow& flow) const override {
    if (unit == 0) flow.bundle = batch_.inputs;
    model_.forward(unit, flow, pass_);
    if (model_.is_last(unit)) score(flow, batch_, pass_.own_image_tokens(), gradient_scale_);
  }

  Bundle empty_input(UnitId unit) const override {
    return model_.empty_input(unit, pass_, options_);
  }

 private:
  const Model& model_;
  Pass pass_;
  Batch batch_;
  at::TensorOptions options_;
  std::optional<double> gradient_scale_;
};

FluxShapes shapes_of(const Config& config, const FluxSettings& settings) {
  return {.text_tokens = settings.text_tokens,
          .text_width = config.text_width,
          .pooled_width = config.pooled_width,
          .latent_channels = config.latent_channels(),
          .latent_size = settings.latent_size};
}

class FluxTask final : public Task {
 public:
  FluxTask(const Recipe& recipe, int ranks, ModelSource source, const Config& config,
           FreshWeights fresh, Findings& findings)
      : recipe_(recipe),
        source_(std::move(source)),
        model_(config, recipe, fresh),
        files_{.config = to_config_file(config), .names = model_.names()},
        plan_(make_plan(recipe, ranks, model_.declarations(), findings)),
        shapes_(shapes_of(config, recipe.flux)),
        sequence_(recipe.flux),
        rotation_(rotation_of(config, sequence_)) {
    check_recipe_for_flux(recipe, findings);
  }

  const Plan& plan() const override { return plan_; }
  const std::vector<TermWeight>& terms() const override { return terms_; }
  std::vector<Counter> counters() const override { return loss_counters(); }
  std::optional<std::string> sample_counter() const override { return kTimestepCounts; }

  Json metrics(const Sums& sums, Purpose purpose) const override {
    return purpose == Purpose::evaluation ? evaluation_metrics(sums) : Json::object();
  }

  std::string describe_row() const override {
    return fmt::format("{} text and {} image tokens", sequence_.text, sequence_.image());
  }

  TaskMaker miniature(Recipe& small, Scale scale, Replacements& replacements) const override {
    const Config config =
        shrink_model(model_.config(), recipe_.parallel.tensor, small, scale, replacements);
    return [config](const Recipe& recipe, int ranks, Findings& findings) {
      auto task = std::make_unique<FluxTask>(recipe, ranks, ModelSource{}, config,
                                             FreshWeights::random, findings);
      task->data_ = generated_flux_data(recipe, task->shapes_);
      return task;
    };
  }

  void open_weights(Findings& /*findings*/) override {
    files_.dtypes = check_source(source_, plan_.model, files_.names);
    add_diffusers_index(files_, plan_.model);
  }

  void open_data(Findings& findings) override {
    data_ = open_flux_data(recipe_, shapes_, findings);
  }

  const ModelFiles& model_files() const override { return files_; }

  void load_initial_weights(const ParamStore& store) const override {
    load_weights(source_, plan_, files_.names, store, recipe_.seed);
  }

  int64_t rows(Purpose purpose) const override {
    const auto& split = purpose == Purpose::training ? data_.train : data_.eval;
    return split ? split->size() : 0;
  }

  Json data_report() const override { return data_.report; }

  Counts count(const BatchRequest& request) const override {
    const int64_t samples = real_samples_of(request);
    return {samples, samples, samples * sequence_.joint(), {samples}};
  }

  std::unique_ptr<MicroBatch> micro_batch(const BatchRequest& request, const ParamStore& store,
                                          const Groups& groups,
                                          std::optional<TrainingStep> training) const override {
    const auto options = at::TensorOptions(groups.device()).dtype(dtype_of(plan_.precision));
    // The stages in between need neither inputs nor targets.
    const bool reads = groups.stage() == 0 || groups.stage() == plan_.pipeline.stages - 1;
    return std::make_unique<FluxMicroBatch>(
        model_, Pass(store, groups, sequence_, request.rows.size(), rotation_),
        reads ? make_batch(request, recipe_, shapes_, data_, options) : Batch{}, options,
        training ? std::optional(training->term_scales.at(kLossTerm)) : std::nullopt);
  }

 private:
  Recipe recipe_;
  ModelSource source_;
  Model model_;
  ModelFiles files_;
  Plan plan_;
  FluxShapes shapes_;
  Sequence sequence_;
  ops::Rotation rotation_;
  std::vector<TermWeight> terms_{{kLossTerm}};
  FluxData data_;
};

}  // namespace
}  // namespace lockstep::flux

namespace lockstep {

std::unique_ptr<Task> plan_flux_task(const Recipe& recipe, int ranks, Findings& findings) {
  ModelSource source = flux::locate_transformer(recipe);
  if (!recipe.model.from) source.config.origin = recipe.origin("model.config");
  const std::optional<flux::Config> config =
      flux::read_config(source.config, recipe.model.config, findings);
  if (!config) return nullptr;
  return std::make_unique<flux::FluxTask>(recipe, ranks, std::move(source), *config,
                                          flux::FreshWeights::benchmark, findings);
}

}  // namespace lockstep
