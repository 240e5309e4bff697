#include "convert/open_model.h"

#include <filesystem>
#include <utility>

#include "base/error.h"
#include "models/language_model.h"
#include "weights/adapted_source.h"
#include "weights/folder.h"
#include "weights/mismatches.h"

namespace lockstep {
namespace {

ModelDescription describe_source(const ModelSource& source, Findings& findings) {
  const bool has_config = !source.config.children.empty();
  if (!has_config && source.kind != ModelSource::Kind::megatron) {
    throw InputError("{} has no {}; give the model's with --config", source.weights->string(),
                     kConfigFile);
  }
  if (has_adapters(source)) {
    throw InputError(
        "{} is from a run with LoRA; to get a whole model, convert that run's base model with "
        "--adapter and the run's `export` folder",
        source.weights->string());
  }
  Recipe recipe;
  recipe.model.from = source.weights->string();
  recipe.origins["model.from"] = {.place = {source.weights->string()}};
  std::optional<ModelDescription> description = read_model(recipe, source, findings);
  if (!description) findings.throw_if_errors<InputError>();
  return std::move(description.value());
}

}  // namespace

Node read_chosen_config(const Path& path) {
  return read_model_config(std::filesystem::is_directory(path) ? path / kConfigFile : path);
}

ModelSource with_config(ModelSource source, const std::optional<Path>& chosen) {
  const Path own = *source.companions / kConfigFile;
  if (chosen) {
    source.config = read_chosen_config(*chosen);
  } else if (std::filesystem::exists(own)) {
    source.config = read_model_config(own);
  }
  return source;
}

OpenModel::OpenModel(ModelSource source)
    : source_(std::move(source)), description_(describe_source(source_, findings_)) {
  const Recipe defaults;
  declarations_ = LanguageModel(description_.config, defaults).declarations();
}

StoredWeights& OpenModel::weights() {
  if (weights_) return *weights_;
  std::unique_ptr<StoredWeights> opened;
  try {
    opened = open_weights(source_, declarations_, names());
  } catch (const MisfitWeights& misfit) {
    throw InputError("{}\nGive the config.json that describes these weights with --config",
                     misfit.faults());
  }
  for (const ParamSpec& spec : declarations_.params) {
    opened->require_equal_copies(spec);
    opened->require_equal_replicas(spec);
  }
  weights_ = std::move(opened);
  return *weights_;
}

}  // namespace lockstep
