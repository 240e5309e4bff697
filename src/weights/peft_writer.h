#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "base/files.h"
#include "plan/adapter.h"
#include "plan/declarations.h"
#include "recipe/node.h"
#include "weights/folder.h"
#include "weights/reader.h"

namespace lockstep {

/// Not config.json, which would make transformers take the folder for a whole model.
constexpr std::string_view kBaseConfigFile = "base_config.json";

/// All but the weights that it takes to write a PEFT folder.
struct AdapterFiles {
  std::vector<AdapterSpec> adapters;
  Json config;
  std::optional<Json> base_config;  ///< Set if the run changed the base model's.
};

/// The factors are written in fp32, as PEFT keeps them.
void write_peft_folder(const Path& folder, const AdapterFiles& files, const Texts& companions,
                       const Declarations& model, WeightReader& reader);

}  // namespace lockstep
