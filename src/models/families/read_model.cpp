#include "models/families/read_model.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <string>
#include <vector>

#include "base/error.h"
#include "base/text.h"
#include "models/families/family.h"
#include "models/families/megatron_args.h"
#include "models/families/megatron_names.h"
#include "models/families/unused_mtp.h"
#include "weights/folder.h"
#include "weights/megatron/files.h"

namespace lockstep {
namespace {

const Family* find_family(const Recipe& recipe, const Node& config, Findings& findings) {
  const Node* type = config.find("model_type");
  const bool is_named = type != nullptr && type->scalar.is_string();
  const std::string name = is_named ? type->scalar.get<std::string>() : "";
  std::vector<std::string> known;
  for (const Family& family : families()) {
    if (family.model_type == name) return &family;
    known.emplace_back(family.model_type);
  }
  if (is_named) {
    findings.error("model-config", type->origin,
                   fmt::format("'{}' is not implemented; the families are {}{}", name,
                               fmt::join(known, ", "), did_you_mean(name, known)));
  } else {
    findings.error("model-config", recipe.origin("model.from"),
                   fmt::format("no model is named; set model.from, or model.config with a "
                               "model_type of {}",
                               fmt::join(known, ", ")));
  }
  return nullptr;
}

/// Weights go out in the dtype that they came in, and fresh ones in fp32.
void describe_dtype(ConfigReader& reader, const ModelSource& source, Json& exported) {
  const bool is_fresh = source.kind == ModelSource::Kind::fresh;
  for (const char* key : {"dtype", "torch_dtype"}) {
    reader.mark_idle(key,
                     "`precision` says how to compute, and the export keeps the source's dtype");
    exported.erase(key);
    const Node* stored = source.config.find(key);
    if (stored != nullptr && !is_fresh) exported[key] = to_json(*stored);
  }
  if (!is_fresh) return;
  exported["dtype"] = "float32";
  for (Json& part : exported) {
    if (!part.is_object()) continue;
    part.erase("dtype");
    part.erase("torch_dtype");
  }
}

/// Each tensor's format is told by its dtype and scales, but those of some methods look like none.
void describe_quantisation(ConfigReader& reader, const ModelSource& source, Json& exported) {
  reader.mark_idle("quantization_config", "weights are dequantised as they are read");
  exported.erase("quantization_config");
  const Node* method = source.config.find_value("quantization_config.quant_method");
  if (method == nullptr || source.kind != ModelSource::Kind::folder) return;
  for (const char* other : {"gptq", "awq", "bitsandbytes"}) {
    if (method->scalar != other) continue;
    reader.refuse("quantization_config",
                  fmt::format("{} weights are not implemented; use a release of this model in "
                              "BF16, block FP8, MXFP8, MXFP4 or NVFP4",
                              other));
  }
}

/// Megatron's padding looks like tokens, so a vocabulary that is too small would fit its weights.
void check_vocabulary(ConfigReader& reader, const ModelSource& source, int64_t vocabulary) {
  if (source.kind != ModelSource::Kind::megatron) return;
  const Path own = source.companions.value_or(*source.weights) / kConfigFile;
  if (!exists(own)) return;
  const Node config = read_model_config(own);
  for (const char* key : {"vocab_size", "text_config.vocab_size"}) {
    const Node* stated = config.find_value(key);
    if (stated == nullptr || !stated->scalar.is_number() || stated->scalar <= vocabulary) continue;
    reader.refuse("vocab_size",
                  fmt::format("is {}, but {} says {}, so trained rows would be cut off; use that",
                              vocabulary, own.string(), stated->scalar.dump()));
  }
}

ModelDescription describe(const Family& family, const Node& config, const Node& overrides,
                          const ModelSource& source, Findings& findings) {
  ConfigReader reader(config, findings);
  reader.pass_over({"model_type"});
  ModelDescription model{.exported_config = to_json(config)};
  Json& exported = model.exported_config;
  model.config = family.read(reader, exported);
  model.names_of = family.names;
  model.names = family.names(model.config);
  add_megatron_names(model.names, model.config, family.model_type);
  carry_unused_mtp(source, model.config, model.names);

  check_vocabulary(reader, source, model.config.vocabulary);
  describe_dtype(reader, source, exported);
  describe_quantisation(reader, source, exported);
  if (!exported.contains("architectures")) exported["architectures"] = {family.architecture};
  // The classes that it names lie beside the original, and are not carried along.
  exported.erase("auto_map");
  reader.report_unread(&overrides, family.model_type);
  return model;
}

std::optional<ModelDescription> read_from_config(const Recipe& recipe, const ModelSource& source,
                                                 Findings& findings) {
  const auto laid_over = [&](const Node& stored, const Node& overrides) {
    Node config = overrides.kind == Node::Kind::map ? merged(stored, overrides) : stored;
    if (!recipe.model.from) config.origin = recipe.origin("model.config");
    return config;
  };
  const Family* family =
      find_family(recipe, laid_over(source.config, recipe.model.config), findings);
  if (family == nullptr) return std::nullopt;

  Findings own;
  const auto nested = [&](const Node& keys) {
    return family->nest_text_keys != nullptr ? family->nest_text_keys(keys, own) : keys;
  };
  const Node overrides = nested(recipe.model.config);
  const bool is_nested = source.config.has("text_config");
  Node config = laid_over(is_nested ? source.config : nested(source.config), overrides);
  settle_mtp_count(recipe, source, config, own);
  ModelDescription model = describe(*family, config, overrides, source, own);
  findings.add_all(own);
  if (own.has_errors()) return std::nullopt;
  return model;
}

/// Without a config.json, the recipe or else the saved arguments must say what the model is.
std::optional<ModelDescription> read_megatron_model(const Recipe& recipe, ModelSource source,
                                                    Findings& findings) {
  const Json args = read_megatron_args(*source.weights);
  const Origin origin = recipe.origin("model.from");
  if (source.config.children.empty() && !recipe.model.config.has("model_type")) {
    try {
      source.config = from_json(config_from_megatron_args(args), origin);
    } catch (const InputError& error) {
      findings.error("model-config", origin,
                     fmt::format("this Megatron checkpoint has no config.json, and {}; put the "
                                 "model's in {}, or give it to convert or inspect with --config",
                                 error.what(), source.companions->string()));
      return std::nullopt;
    }
  }
  std::optional<ModelDescription> model = read_from_config(recipe, source, findings);
  const int64_t errors = findings.count(Severity::error);
  if (model) check_megatron_args(args, model->config, origin, findings);
  return findings.count(Severity::error) == errors ? model : std::nullopt;
}

}  // namespace

std::optional<ModelDescription> read_model(const Recipe& recipe, const ModelSource& source,
                                           Findings& findings) {
  if (source.kind == ModelSource::Kind::megatron) {
    return read_megatron_model(recipe, source, findings);
  }
  return read_from_config(recipe, source, findings);
}

}  // namespace lockstep
