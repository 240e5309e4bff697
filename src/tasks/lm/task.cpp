#include "tasks/lm/task.h"

#include <ATen/ATen.h>

#include <utility>

#include "base/encoding.h"
#include "data/dataset.h"
#include "data/generated.h"
#include "models/families/read_model.h"
#include "models/language_model.h"
#include "models/lora/lora.h"
#include "models/tensor_plan/recipe_plan.h"
#include "tasks/lm/checks.h"
#include "tasks/lm/miniature.h"
#include "tasks/lm/terms.h"
#include "weights/adapted_source.h"
#include "weights/digest.h"
#include "weights/model_source.h"

namespace lockstep {
namespace {

class LmMicroBatch final : public MicroBatch {
 public:
  LmMicroBatch(const LanguageModel& model, ForwardContext context, at::TensorOptions hidden_options)
      : model_(model), context_(std::move(context)), hidden_options_(hidden_options) {}

  void forward(UnitId unit, int segment, Flow& flow) const override {
    model_.forward(unit, segment, flow, context_);
  }

  // Chunks are cut only between layers.
  Bundle empty_input(UnitId /*unit*/) const override {
    const Shape shape = model_.hidden_shape(context_.batch().count(Tokens::local));
    return {{kHidden, at::empty(shape, hidden_options_)}};
  }

 private:
  const LanguageModel& model_;
  ForwardContext context_;
  at::TensorOptions hidden_options_;
};

class LmTask final : public Task {
 public:
  LmTask(const Recipe& recipe, int ranks, ModelSource source, ModelDescription description,
         const std::optional<Lora>& lora, Findings& findings)
      : recipe_(recipe),
        source_(std::move(source)),
        files_{.config = std::move(description.exported_config),
               .names = std::move(description.names)},
        names_of_(std::move(description.names_of)),
        model_(std::move(description.config), recipe),
        plan_(make_plan(recipe, ranks, model_.declarations(), findings)),
        terms_(lm_terms(recipe, model_.config())) {
    check_lm(recipe, model_.config(), findings);
    if (!lora) return;
    files_.adapter = lora->files;
    adapter_start_ = lora->start;
  }

  const Plan& plan() const override { return plan_; }
  const std::vector<TermWeight>& terms() const override { return terms_; }
  std::string describe_row() const override {
    return fmt::format("{} tokens", recipe_.data.seq_length);
  }

  TaskMaker miniature(Recipe& small, Scale scale, Replacements& replacements) const override {
    ModelDescription description{
        .config = shrink(model_.config(), recipe_.parallel.tensor, small, scale, replacements),
        .names_of = names_of_,
        .exported_config = files_.config};
    description.names = names_of_(description.config);
    return [description](const Recipe& recipe, int ranks, Findings& findings) {
      auto task = std::make_unique<LmTask>(recipe, ranks, ModelSource{}, description, std::nullopt,
                                           findings);
      task->data_ = generated_dataset(recipe, description.config.vocabulary);
      return task;
    };
  }

  void open_weights(Findings& findings) override {
    const Declarations stored = model_in_source(source_, plan_.model);
    files_.dtypes = check_source(source_, stored, files_.names);
    files_.carried = carried_by(source_, stored, files_.names);
    files_.base_digests["all"] = digest_of(source_, stored, files_.names);
    warn_of_quantised(files_.carried, recipe_.origin("model.from"), findings);
  }

  void open_data(Findings& findings) override {
    const DataNeeds needs{.vocabulary = model_.config().vocabulary,
                          .model_folder = source_.companions};
    data_ = open_dataset(recipe_, needs, findings);
    if (data_.train) check_image_tokens(recipe_, files_.config, *data_.train, findings);
    std::vector<Path> folders;
    if (source_.companions) folders.push_back(*source_.companions);
    if (data_.tokenizer_folder) folders.push_back(*data_.tokenizer_folder);
    files_.companions = read_companions(folders);
    // The model is to be prompted as it was trained.
    if (recipe_.data.chat_template) {
      files_.companions["chat_template.jinja"] =
          as_utf8(read_file(*recipe_.data.chat_template), *recipe_.data.chat_template);
    }
  }

  const ModelFiles& model_files() const override { return files_; }

  void load_initial_weights(const ParamStore& store) const override {
    load_adapted_weights(source_, plan_, files_, adapter_start_.get(), store, recipe_.seed);
  }

  int64_t rows(Purpose purpose) const override {
    const Rows* data = data_for(purpose);
    return data != nullptr ? data->size() : 0;
  }

  Json data_report() const override { return data_.report; }

  Counts count(const BatchRequest& request) const override {
    return count_rows(read(request), terms_, recipe_.moe.balance_scope);
  }

  std::unique_ptr<MicroBatch> micro_batch(const BatchRequest& request, const ParamStore& store,
                                          const Groups& groups,
                                          std::optional<TrainingStep> training) const override {
    TokenBatch batch(read(request), request.rows.begin, plan_.mesh, groups.rank(),
                     recipe_.parallel.context_method);
    ForwardContext context(store, groups, std::move(batch), model_.config().rope,
                           std::move(training));
    const auto options = at::TensorOptions(groups.device()).dtype(dtype_of(plan_.precision));
    return std::make_unique<LmMicroBatch>(model_, std::move(context), options);
  }

 private:
  const Rows* data_for(Purpose purpose) const {
    return (purpose == Purpose::training ? data_.train : data_.eval).get();
  }

  std::vector<Row> read(const BatchRequest& request) const {
    std::vector<Row> batch;
    if (request.is_shape_only) {
      batch.assign(request.rows.size(), full_row(recipe_.data.seq_length));
      return batch;
    }
    for (int64_t index = request.rows.begin; index < request.rows.end; ++index) {
      batch.push_back(index < request.row_limit ? data_for(request.purpose)->at(index)
                                                : empty_row(recipe_.data.seq_length));
    }
    return batch;
  }

  Recipe recipe_;
  ModelSource source_;
  ModelFiles files_;
  std::shared_ptr<const PeftReader> adapter_start_;
  NameMaker names_of_;
  LanguageModel model_;
  Plan plan_;
  std::vector<TermWeight> terms_;
  Dataset data_;
};

}  // namespace

std::unique_ptr<Task> plan_lm_task(const Recipe& recipe, int ranks, Findings& findings) {
  ModelSource source = locate_model(recipe);
  std::optional<ModelDescription> description = read_model(recipe, source, findings);
  if (!description) return nullptr;
  apply_recipe_plan(recipe, *description, findings);
  const std::optional<Lora> lora = add_lora(recipe, source, *description, findings);
  return std::make_unique<LmTask>(recipe, ranks, std::move(source), std::move(*description), lora,
                                  findings);
}

}  // namespace lockstep
