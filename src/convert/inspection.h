#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "base/files.h"
#include "recipe/node.h"
#include "weights/account.h"

namespace lockstep {

struct DtypeCount {
  int64_t tensors = 0;
  int64_t elements = 0;
};

/// What a model, checkpoint, adapter or dataset is. What could not be learnt is left empty.
struct Inspection {
  Path path;  ///< The checkpoint that was chosen, if a run was named.
  std::string format;
  std::optional<std::string> family;
  Json layout = Json::object();
  Json counts = Json::object();
  std::map<std::string, DtypeCount> dtypes;     ///< As stored.
  std::map<std::string, int64_t> quantisation;  ///< Tensors in each format.
  LeftOut other_state;
  std::optional<Account> account;        ///< Once the tensors have been found to fit the config.
  std::optional<Node> config;            ///< Likewise, unless it is a draft.
  std::string checked;                   ///< What being whole rests on.
  std::optional<std::string> unchecked;  ///< Why the tensors were not compared with a config.
  std::optional<std::string> fault;

  bool is_whole() const { return !fault; }
};

/// Verifies every checksum, so it may read all the files. Nothing if the path holds neither weights
/// nor tokens. Damage is a fault in the result, and does not throw.
std::optional<Inspection> inspect_files(const Path& path, const std::optional<Path>& config);

std::string to_text(const Inspection& inspection);
Json to_json(const Inspection& inspection);

}  // namespace lockstep
