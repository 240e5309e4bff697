#pragma once

#include <vector>

#include "base/files.h"
#include "plan/adapter.h"
#include "plan/declarations.h"
#include "recipe/node.h"
#include "weights/folder.h"
#include "weights/reader.h"

namespace lockstep {

/// All but the weights that it takes to write a PEFT folder.
struct AdapterFiles {
  std::vector<AdapterSpec> adapters;
  Json config;
};

/// The factors are written in fp32, as PEFT keeps them.
void write_peft_folder(const Path& folder, const AdapterFiles& files, const Texts& companions,
                       const Declarations& model, WeightReader& reader);

}  // namespace lockstep
