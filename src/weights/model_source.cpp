#include "weights/model_source.h"

#include <filesystem>
#include <string>
#include <utility>

#include "base/error.h"
#include "formats/hub.h"
#include "weights/folder.h"
#include "weights/megatron/files.h"
#include "weights/peft_config.h"
#include "weights/step_folders.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

ModelSource from_config(const Path& file) {
  if (file.extension() != ".json") {
    throw InputError("{} is a file, but no config.json; for a model's weights, name their folder",
                     file.string());
  }
  ModelSource source{.config = read_model_config(file)};
  const Path folder = file.has_parent_path() ? file.parent_path() : ".";
  if (has_tokenizer(folder)) source.companions = folder;
  return source;
}

ModelSource with_weights(ModelSource::Kind kind, const Path& weights, const Path& companions) {
  return {.kind = kind,
          .weights = weights,
          .companions = companions,
          .config = {.kind = Node::Kind::map}};
}

/// What belongs to all iterations of a Megatron run lies beside them.
Path megatron_companions(const Path& iteration) {
  if (fs::exists(iteration / kConfigFile)) return iteration;
  const Path root = fs::weakly_canonical(iteration / "..");
  return fs::exists(root / kTrackerFile) ? root : iteration;
}

/// Why a folder gives no weights, and what to do.
std::string explain_no_weights(const Path& folder) {
  if (fs::exists(folder / kAdapterConfigFile)) {
    return "is an adapter; name its base model here, and the adapter in `lora.from` or `--adapter`";
  }
  if (fs::exists(folder / "pytorch_model.bin") ||
      fs::exists(folder / "pytorch_model.bin.index.json")) {
    return "has its weights only as pytorch_model.bin, which Lockstep does not read; load the "
           "model with transformers and call `save_pretrained` to get safetensors";
  }
  if (has_safetensors(folder / "export")) {
    return fmt::format("has no checkpoint; for its exported model, name {}",
                       (folder / "export").string());
  }
  const std::string lack =
      fmt::format("has no weights: no {}, {} or checkpoint", kWeightsFile, kIndexFile);
  if (!fs::exists(folder / kConfigFile)) return lack + "; name the folder that has them";
  return fmt::format("{}; to train from fresh weights, name {}", lack,
                     (folder / kConfigFile).string());
}

ModelSource from_folder(const Path& folder) {
  ModelSource source = require_weights(folder);
  const Path config = *source.companions / kConfigFile;
  if (source.kind != ModelSource::Kind::megatron || fs::exists(config)) {
    source.config = read_model_config(config);
  }
  return source;
}

ModelSource locate(const std::string& from) {
  if (fs::is_directory(from)) return from_folder(from);
  if (fs::exists(from)) return from_config(from);
  if (from.ends_with(".json")) throw InputError("there is no file {}", from);
  return from_folder(fetch_from_hub(from));
}

}  // namespace

Node read_model_config(const Path& file) {
  Node config = read_json_file(file);
  if (config.kind != Node::Kind::map) throw InputError("{} is not a JSON object", file.string());
  return config;
}

std::optional<ModelSource> find_weights(const Path& folder) {
  if (has_safetensors(folder)) return with_weights(ModelSource::Kind::folder, folder, folder);
  if (const std::optional<Path> checkpoint = find_checkpoint(folder)) {
    return with_weights(ModelSource::Kind::checkpoint, *checkpoint, *checkpoint);
  }
  if (const std::optional<Path> iteration = find_megatron(folder)) {
    return with_weights(ModelSource::Kind::megatron, *iteration, megatron_companions(*iteration));
  }
  return std::nullopt;
}

ModelSource require_weights(const Path& folder) {
  if (std::optional<ModelSource> source = find_weights(folder)) return std::move(*source);
  throw InputError("{} {}", folder.string(), explain_no_weights(folder));
}

InputError source_error(std::string code, Origin origin, std::string message) {
  return InputError("{}", to_string(Finding{.code = std::move(code),
                                            .origin = std::move(origin),
                                            .message = std::move(message)}));
}

ModelSource locate_model(const Recipe& recipe) {
  if (!recipe.model.from) return {.config = {.kind = Node::Kind::map}};
  const auto failure = [&](const std::exception& cause) {
    return source_error("model-source", recipe.origin("model.from"), cause.what());
  };
  try {
    return locate(*recipe.model.from);
  } catch (const InputError& error) {
    throw failure(error);
  } catch (const fs::filesystem_error& error) {
    throw failure(error);
  }
}

}  // namespace lockstep
