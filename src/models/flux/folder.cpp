#include "models/flux/folder.h"

#include <filesystem>
#include <string>

#include "base/checksum.h"
#include "base/error.h"
#include "weights/folder.h"
#include "weights/folder_writer.h"

namespace lockstep::flux {
namespace {

constexpr std::string_view kDiffusersPrefix = "diffusion_pytorch_";

std::string in_diffusers(std::string_view file) {
  return fmt::format("{}{}", kDiffusersPrefix, file);
}

/// A folder in the cache whose links give diffusers' files the names that transformers has.
Path linked_folder(const Path& folder) {
  std::map<std::string, Path> targets;
  for (const auto& entry : std::filesystem::directory_iterator(folder)) {
    std::string name = entry.path().filename();
    if (name == in_diffusers(kWeightsFile) || name == in_diffusers(kIndexFile)) {
      name.erase(0, kDiffusersPrefix.size());
    }
    targets[name] = absolute(entry.path());
  }
  std::string listing;
  for (const auto& [name, target] : targets) listing += target.string() + "\n";
  Path links = cache_folder() / "diffusers" / (as_hex(checksum(listing)) + ".v1");
  create_directories(links);
  const FileLock lock(links.string() + ".lock");
  for (const auto& [name, target] : targets) {
    if (!is_symlink(links / name)) create_symlink(target, links / name);
  }
  return links;
}

}  // namespace

Path transformer_folder(const Path& folder) {
  const Path inner = folder / "transformer";
  return !exists(folder / kConfigFile) && exists(inner / kConfigFile) ? inner : folder;
}

std::optional<ModelSource> find_transformer(const Path& folder) {
  const Path own = transformer_folder(folder);
  if (std::optional<ModelSource> source = find_weights(own)) return source;
  if (!exists(own / in_diffusers(kWeightsFile)) && !exists(own / in_diffusers(kIndexFile))) {
    return std::nullopt;
  }
  ModelSource source = require_weights(linked_folder(own));
  source.companions = own;
  return source;
}

ModelSource locate_transformer(const Recipe& recipe) {
  const std::optional<std::string>& from = recipe.model.from;
  const auto failure = [&](const std::string& message) {
    return source_error("model-source", recipe.origin("model.from"), message);
  };
  if (from && !exists(Path(*from))) {
    throw failure(
        fmt::format("{} is not on this machine; for a Flux model of the Hub, download "
                    "its `transformer` folder and name that",
                    *from));
  }
  if (!from || !is_directory(Path(*from))) return locate_model(recipe);
  std::optional<ModelSource> source;
  try {
    source = find_transformer(*from);
  } catch (const InputError& error) {
    throw failure(error.what());
  }
  if (!source) {
    throw failure(
        fmt::format("{} has no {}, index of such files or checkpoint; for fresh weights, "
                    "name a config.json",
                    *from, in_diffusers(kWeightsFile)));
  }
  source->config = read_model_config(*source->companions / kConfigFile);
  return *source;
}

void add_diffusers_index(ModelFiles& files, const Declarations& model) {
  files.companions[in_diffusers(kIndexFile)] = FolderWriter(model, files).index_text();
}

}  // namespace lockstep::flux
