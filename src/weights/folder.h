#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "base/files.h"
#include "recipe/node.h"

namespace lockstep {

// The files of a Hugging Face folder.
constexpr std::string_view kConfigFile = "config.json";
constexpr std::string_view kWeightsFile = "model.safetensors";
constexpr std::string_view kIndexFile = "model.safetensors.index.json";

bool has_safetensors(const Path& folder);

/// Whether it has more of a tokenizer than a chat template.
bool has_tokenizer(const Path& folder);

/// The contents of small files, by their names in a folder.
using Texts = std::map<std::string, std::string>;

/// The tokenizer, chat template and generation files. Later folders win, and a later tokenizer
/// displaces all of an earlier one.
Texts read_companions(const std::vector<Path>& folders);

/// config.json beside the companions.
Texts model_texts(const Json& config, Texts companions);

/// `folder / name`, for a name that `listing` gave. Throws InputError if it would leave the folder.
Path path_inside(const Path& folder, const std::string& name, std::string_view listing);

}  // namespace lockstep
