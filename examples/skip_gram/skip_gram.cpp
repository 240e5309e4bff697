// A task that Lockstep does not have: token vectors, each of which predicts the token some places
// after it. Linked with lockstep::main, this file is a program with all of Lockstep's commands.

#include <ATen/ops/empty.h>
#include <ATen/ops/tensor.h>

#include "data/generated.h"
#include "engine/task.h"
#include "models/families/config_reader.h"
#include "ops/head_loss.h"
#include "ops/linear.h"
#include "recipe/task_kinds.h"

namespace lockstep {
namespace {

constexpr const char* kLossName = "loss";
constexpr const char* kVectors = "vectors";

struct Config {
  int64_t vocabulary = 0;
  int64_t width = 0;
  int64_t distance = 0;
};

/// Two units of one matrix each. Both are layers, so a pipeline can have two stages.
struct Model {
  explicit Model(const Config& sizes) : config(sizes) {
    const ParamSpec matrix{
        .name = "weight", .shape = {config.vocabulary, config.width}, .init = NormalInit{0.1}};
    embedding = Scope(declarations, {.name = "embedding", .layer = 0}).declare(matrix);
    // The head makes its gradient with its loss, so it must run when the gradient's buffer exists.
    const UnitSpec last{.name = "head", .layer = 1, .timing = Timing::with_backward};
    head = Scope(declarations, last).declare(matrix);
  }

  Config config;
  Declarations declarations{.layers = 2};
  ParamId embedding = 0;
  ParamId head = 0;
};

/// The tokens of some rows, one after another.
struct Pairs {
  std::vector<int64_t> ids;
  std::vector<int64_t> labels;
  Counts counts{.terms = {0}};

  void add(const Row& row, int64_t distance) {
    for (int64_t place = 0; place < std::ssize(row.ids); ++place) {
      const int64_t before_label = place + distance - 1;
      const bool is_in_document = before_label < row.length &&
                                  row.document_starts[before_label] == row.document_starts[place];
      ids.push_back(row.ids[place]);
      labels.push_back(is_in_document ? row.labels[before_label] : kNoTarget);
      counts.terms.front() += labels.back() != kNoTarget ? 1 : 0;
    }
    counts.rows += row.length > 0 ? 1 : 0;
    counts.samples += row.samples;
    counts.tokens += row.length;
  }
};

class SkipGramBatch final : public MicroBatch {
 public:
  SkipGramBatch(const Model& model, const ParamStore& store, const Pairs& pairs,
                at::TensorOptions options, std::optional<double> gradient_scale)
      : model_(model),
        store_(store),
        ids_(at::tensor(pairs.ids)),
        labels_(at::tensor(pairs.labels)),
        options_(options),
        gradient_scale_(gradient_scale) {}

  void forward(UnitId unit, int /*segment*/, Flow& flow) const override {
    if (unit == 0) {
      flow.bundle[kVectors] = ops::embedding(ids_, store_.weight(model_.embedding), 0);
      return;
    }
    const at::Tensor vectors = flow.take(kVectors);
    const ops::HeadLoss loss =
        ops::head_loss(vectors.detach(), store_.weight(model_.head), labels_,
                       {.vocabulary = model_.config.vocabulary, .gradient_scale = gradient_scale_});
    flow.terms.push_back(
        {.name = kLossName, .sum = loss.sum, .root = vectors, .root_gradient = loss.hidden_grad});
  }

  Bundle empty_input(UnitId /*unit*/) const override {
    return {{kVectors, at::empty({ids_.numel(), model_.config.width}, options_)}};
  }

 private:
  const Model& model_;
  const ParamStore& store_;
  at::Tensor ids_;
  at::Tensor labels_;
  at::TensorOptions options_;
  std::optional<double> gradient_scale_;
};

class SkipGramTask final : public Task {
 public:
  SkipGramTask(const Recipe& recipe, int ranks, ModelSource source, const Config& config,
               Findings& findings)
      : recipe_(recipe),
        source_(std::move(source)),
        model_(config),
        plan_(make_plan(recipe, ranks, model_.declarations, findings)),
        files_{.config = {{"vocab_size", config.vocabulary},
                          {"width", config.width},
                          {"distance", config.distance}}} {}

  const Plan& plan() const override { return plan_; }
  const std::vector<TermWeight>& terms() const override { return terms_; }
  const ModelFiles& model_files() const override { return files_; }
  Json data_report() const override { return data_.report; }
  std::string describe_row() const override {
    return fmt::format("{} tokens", recipe_.data.seq_length);
  }

  TaskMaker miniature(Recipe& small, Scale /*scale*/, Replacements& replacements) const override {
    Config config = model_.config;
    replacements.set("vocabulary", config.vocabulary, 37);
    replacements.set("width", config.width, 6);
    replacements.set("data.seq_length", small.data.seq_length, config.distance + 8);
    return [config](const Recipe& recipe, int ranks, Findings& findings) {
      auto task = std::make_unique<SkipGramTask>(recipe, ranks, ModelSource{}, config, findings);
      task->data_ = generated_dataset(recipe, config.vocabulary);
      return task;
    };
  }

  void open_weights(Findings& /*findings*/) override {
    files_.dtypes = check_source(source_, plan_.model, files_.names);
  }

  void open_data(Findings& findings) override {
    data_ = open_dataset(recipe_, {model_.config.vocabulary, source_.companions}, findings);
  }

  void load_initial_weights(const ParamStore& store) const override {
    load_weights(source_, plan_, files_.names, store, recipe_.seed);
  }

  int64_t rows(Purpose purpose) const override {
    return data_for(purpose) != nullptr ? data_for(purpose)->size() : 0;
  }

  Counts count(const BatchRequest& request) const override { return read(request).counts; }

  std::unique_ptr<MicroBatch> micro_batch(const BatchRequest& request, const ParamStore& store,
                                          const Groups& groups,
                                          std::optional<TrainingStep> training) const override {
    return std::make_unique<SkipGramBatch>(
        model_, store, read(request),
        at::TensorOptions(groups.device()).dtype(dtype_of(plan_.precision)),
        training ? std::optional(training->term_scales.at(kLossName)) : std::nullopt);
  }

 private:
  const Rows* data_for(Purpose purpose) const {
    return (purpose == Purpose::training ? data_.train : data_.eval).get();
  }

  Row row_at(int64_t index, const BatchRequest& request) const {
    if (request.is_shape_only) return full_row(recipe_.data.seq_length);
    if (index >= request.row_limit) return empty_row(recipe_.data.seq_length);
    return data_for(request.purpose)->at(index);
  }

  Pairs read(const BatchRequest& request) const {
    Pairs pairs;
    for (int64_t index = request.rows.begin; index < request.rows.end; ++index) {
      pairs.add(row_at(index, request), model_.config.distance);
    }
    return pairs;
  }

  Recipe recipe_;
  ModelSource source_;
  Model model_;
  Plan plan_;
  ModelFiles files_;
  std::vector<TermWeight> terms_{{kLossName}};
  Dataset data_;
};

std::unique_ptr<Task> plan_skip_gram(const Recipe& recipe, int ranks, Findings& findings) {
  ModelSource source = locate_model(recipe);
  const Node keys = merged(source.config, recipe.model.config);
  ConfigReader reader(keys, findings);
  const Config config{.vocabulary = reader.size("vocab_size"),
                      .width = reader.size("width"),
                      .distance = reader.size("distance", 1)};
  reader.report_unread(&recipe.model.config, "skip_gram");
  return std::make_unique<SkipGramTask>(recipe, ranks, std::move(source), config, findings);
}

}  // namespace

std::vector<AddedTask> added_tasks() {
  return {
      {.name = "skip_gram", .plan = plan_skip_gram, .reads = {"model.*", "data.*", "precision"}}};
}

}  // namespace lockstep
