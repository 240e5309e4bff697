#pragma once

#include <array>
#include <string>
#include <vector>

#include "base/files.h"

namespace lockstep {

/// The files beside its config and its tokenizer that say how a model is used.
constexpr std::array kModelSettingFiles{"generation_config.json", "preprocessor_config.json",
                                        "processor_config.json", "video_preprocessor_config.json"};

/// The local snapshot of a model on the Hugging Face Hub: its config, safetensors, tokenizer, chat
/// template and generation files. Of several processes that call it at once, one downloads. Later
/// calls need neither Python nor the network, and give the revision that the Hub's cache has as
/// `main`. Honours the HF_* variables. Throws InputError, also for a local path that is not there.
Path fetch_from_hub(const std::string& name);

/// The same without the weights.
Path fetch_tokenizer_from_hub(const std::string& name);

/// Likewise, for a model that must have a config and need not have a tokenizer.
Path fetch_config_from_hub(const std::string& name);

/// The tokenizer and chat template files in a folder, sorted.
std::vector<Path> tokenizer_files(const Path& folder);

}  // namespace lockstep
