#include "recipe/sources.h"

#include <strings.h>

#include <algorithm>

namespace lockstep {
namespace {

bool ends_in(const DataSource& source, std::initializer_list<const char*> endings) {
  const Path ending = Path(source.path).extension();
  return std::ranges::any_of(
      endings, [&](const char* candidate) { return strcasecmp(ending.c_str(), candidate) == 0; });
}

}  // namespace

bool is_plain_text(const DataSource& source) { return ends_in(source, {".txt", ".md"}); }

bool is_megatron_corpus(const DataSource& source) {
  if (is_plain_text(source) || ends_in(source, {".jsonl", ".json", ".ndjson", ".parquet"})) {
    return false;
  }
  std::error_code absent;
  return !std::filesystem::is_directory(source.path, absent) ||
         std::filesystem::exists(source.path + ".idx", absent);
}

bool trains_on_dump(const Recipe& recipe) {
  return recipe.task == TaskKind::dflash && recipe.draft.states == StateSupply::offline;
}

}  // namespace lockstep
