#pragma once

#include <cstdint>

#include "base/files.h"
#include "recipe/recipe.h"

namespace lockstep {

/// A campaign's results, and `campaign.json`, which says what they are runs of and which run is
/// under way. No other campaign can use the folder while this lives.
class CampaignFolder {
 public:
  /// Throws Error if the recipe's output holds runs of anything else.
  CampaignFolder(const Recipe& recipe, int ranks);

  const Path& path() const { return path_; }
  Path log_of(int64_t run) const;
  Path output_of(int64_t run) const;

  bool is_finished(int64_t run) const;

  /// Sets aside what an earlier attempt left, since a run's clock cannot be resumed.
  void begin(int64_t run);
  void end();

 private:
  void adopt_earlier_record();
  void save() const;

  Path path_;
  Descriptor claim_;
  Json record_;
};

}  // namespace lockstep
