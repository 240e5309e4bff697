#include "convert/open_model.h"

#include <filesystem>
#include <utility>

#include "base/error.h"
#include "models/draft/model.h"
#include "models/flux/folder.h"
#include "models/flux/model.h"
#include "models/language_model.h"
#include "recipe/bind.h"
#include "weights/adapted_source.h"
#include "weights/folder.h"
#include "weights/manifest.h"
#include "weights/mismatches.h"

namespace lockstep {
namespace {

ModelDescription describe_source(const ModelSource& source, Findings& findings) {
  const bool has_config = !source.config.children.empty();
  if (!has_config && source.kind != ModelSource::Kind::megatron) {
    throw InputError("{} has no {}; give the model's with --config", source.weights->string(),
                     kConfigFile);
  }
  Recipe recipe;
  recipe.model.from = source.weights->string();
  recipe.origins["model.from"] = {.place = {source.weights->string()}};
  std::optional<ModelDescription> description = read_model(recipe, source, findings);
  if (!description) findings.throw_if_errors<InputError>();
  return std::move(description.value());
}

/// A recipe with just the `lora` section that the checkpoint was trained under.
Recipe lora_recipe_of(const ModelSource& source, Findings& findings) {
  const std::string checkpoint = source.weights->string();
  const Json section{{"lora", read_manifest(*source.weights).recipe.value("lora", Json())}};
  return bind_recipe(from_json(section, {"lora", {checkpoint}}), checkpoint, findings);
}

}  // namespace

Node read_chosen_config(const Path& path) {
  return read_model_config(std::filesystem::is_directory(path) ? path / kConfigFile : path);
}

ModelSource require_model(const Path& folder) {
  std::optional<ModelSource> source = flux::find_transformer(folder);
  return source ? std::move(*source) : require_weights(folder);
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

OpenModel::OpenModel(ModelSource source) : source_(std::move(source)) {
  if (is_flux()) {
    describe_flux();
  } else if (is_draft()) {
    describe_draft();
  } else {
    describe_language_model();
  }
}

bool OpenModel::is_flux() const { return flux::describes_flux(source_.config); }

std::string OpenModel::family() const {
  if (is_flux()) return "flux";
  return is_draft() ? "dflash" : description_.exported_config.at("model_type").get<std::string>();
}

void OpenModel::describe_draft() {
  const DraftConfig config = read_draft_config(source_.config, findings_);
  findings_.throw_if_errors<InputError>();
  description_.names = DraftModel(config, declarations_).names();
  description_.exported_config = to_json(source_.config);
  stored_declarations_ = declarations_;
}

void OpenModel::describe_flux() {
  const std::optional<flux::Config> config = flux::read_config(source_.config, {}, findings_);
  findings_.throw_if_errors<InputError>();
  const flux::Model model(config.value(), Recipe{});
  description_.names = model.names();
  description_.exported_config = flux::to_config_file(*config);
  stored_declarations_ = declarations_ = model.declarations();
}

void OpenModel::describe_language_model() {
  description_ = describe_source(source_, findings_);
  const Recipe defaults;
  declarations_ = LanguageModel(description_.config, defaults).declarations();
  stored_declarations_ = declarations_;
  if (!has_adapters(source_)) return;
  Findings of_run;
  ModelDescription adapted = description_;
  lora_ = add_lora(lora_recipe_of(source_, of_run), source_, adapted, of_run);
  of_run.throw_if_errors<InputError>();
  stored_declarations_ = LanguageModel(adapted.config, defaults).declarations();
}

Path OpenModel::own_adapter() {
  const Path& folder = adapter_folder_.emplace().path();
  write_peft_folder(folder, lora_.value().files, {}, stored_declarations_, weights());
  return folder;
}

StoredWeights& OpenModel::weights() {
  if (weights_) return *weights_;
  std::unique_ptr<StoredWeights> opened;
  try {
    opened = open_weights(source_, stored_declarations_, names());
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
