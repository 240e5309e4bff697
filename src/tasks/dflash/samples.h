#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "base/files.h"
#include "data/dataset.h"
#include "recipe/recipe.h"

namespace lockstep::dflash {

/// One sequence, without padding.
struct Sample {
  std::vector<int64_t> ids;
  std::vector<bool> is_target;  ///< Unshifted: whether that very token is learnt.
  Path file;                    ///< In a dump: the file with its states.
  bool is_made_up = false;      ///< It stands in for data, and no target has seen it.
};

/// Samples in the order of their files. Safe to share among threads.
class Samples {
 public:
  virtual ~Samples() = default;

  virtual int64_t size() const = 0;
  virtual Sample at(int64_t number) const = 0;
};

struct Data {
  std::shared_ptr<const Samples> train;  ///< Null if there are none.
  std::shared_ptr<const Samples> eval;
  Json report;
};

/// Each row is one sample.
Data samples_of(const Dataset& dataset);

/// The recipe's text, one sample a row.
Data open_text(const Recipe& recipe, const DataNeeds& needs, Findings& findings);

/// Some consecutive samples of others; null for none.
std::shared_ptr<const Samples> some_of(std::shared_ptr<const Samples> samples, int64_t first,
                                       int64_t count);

/// Keeps the first `draft.max_samples` for training.
void limit_samples(Data& data, const Recipe& recipe);

/// The sample that a run trains on in this row. Every source of states follows this one order.
int64_t sample_in_row(const Recipe& recipe, int64_t samples, int64_t row);

/// A sequence in which every token is a target.
Sample made_up_sample(int64_t length);

}  // namespace lockstep::dflash
