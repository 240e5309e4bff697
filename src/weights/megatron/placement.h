#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "base/files.h"
#include "plan/declarations.h"
#include "weights/megatron/files.h"
#include "weights/megatron/tensors.h"
#include "weights/name_map.h"

namespace lockstep {

/// Some rows of a shard, as wide as it is, and the box of a parameter that they hold.
struct ShardPiece {
  const MegatronShard* shard = nullptr;
  RowRun run;
};

struct PlacedParam {
  std::vector<ShardPiece> pieces;  ///< They cover it once.
  std::vector<ShardPiece> replicas;
  std::vector<ShardPiece> copies;  ///< Under another name.
};

struct MegatronPlacement {
  std::map<std::string, PlacedParam> params;   ///< By our name.
  std::map<std::string, std::string> carried;  ///< Their key → the name that is written.
  Account account;
};

/// Throws InputError unless every shard has a place in the model or is carried, and every place has
/// a shard.
MegatronPlacement place_shards(const Path& iteration, const MegatronFiles& files,
                               const Declarations& model, const NameMap& names);

}  // namespace lockstep
