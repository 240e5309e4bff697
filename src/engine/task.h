#pragma once

#include <cstdint>
#include <functional>
#include <limits>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/finding.h"
#include "engine/replacements.h"
#include "models/flow.h"
#include "models/forward_context.h"
#include "parallel/groups.h"
#include "parallel/store.h"
#include "plan/plan.h"
#include "weights/model_files.h"

namespace lockstep {

/// The objective is the sum over terms of weight × summed numerators / summed count.
struct TermWeight {
  std::string name;
  double weight = 1;
};

/// Numbers that the forward passes count beside the terms, such as hits by slot.
struct Counter {
  std::string name;
  int64_t size = 1;
};

/// The terms' numerators and the counters, by name, summed over all passes and ranks.
using Sums = std::map<std::string, std::vector<double>>;

/// Some consecutive rows of the training or the evaluation data.
struct BatchRequest {
  Purpose purpose = Purpose::training;
  Range rows;
  /// Rows from this one on are padding, with weight zero.
  int64_t row_limit = std::numeric_limits<int64_t>::max();
  /// Asks for rows that cost the most memory and work, in place of any data.
  bool is_shape_only = false;
  /// The step that trains on the rows. For an evaluation, the last step that the weights have had.
  int64_t step = 0;
};

/// What batches hold, padding aside.
struct Counts {
  int64_t rows = 0;
  int64_t samples = 0;
  int64_t tokens = 0;
  std::vector<int64_t> terms;  ///< The denominators, in the order of Task::terms().
};

/// One micro-batch, bound to the model on one rank.
class MicroBatch {
 public:
  virtual ~MicroBatch() = default;

  virtual void forward(UnitId unit, int segment, Flow& flow) const = 0;

  /// Room for the bundle that a unit at the start of a chunk takes in, or for its gradient.
  virtual Bundle empty_input(UnitId unit) const = 0;
};

class Task;

/// Makes a task that is ready to train, under a recipe and on a number of ranks.
using TaskMaker = std::function<std::unique_ptr<Task>(const Recipe&, int, Findings&)>;

/// What is trained, on what. It never sees the optimizer, and knows no rank: thread ranks share
/// one.
class Task {
 public:
  virtual ~Task() = default;

  virtual const Plan& plan() const = 0;
  /// The first is the task's own loss.
  virtual const std::vector<TermWeight>& terms() const = 0;

  virtual std::vector<Counter> counters() const { return {}; }
  /// For a task of one term whose denominator only the forward passes know: the counter that
  /// replaces the count, in the loss and in the gradients.
  virtual std::optional<std::string> late_denominator() const { return std::nullopt; }
  /// A counter whose elements add up to the samples that an evaluation's forward passes scored.
  /// The evaluation fails unless those are the samples that it asked for.
  virtual std::optional<std::string> sample_counter() const { return std::nullopt; }
  /// Further fields for the line of a step or an evaluation in metrics.jsonl.
  virtual Json metrics(const Sums& /*sums*/, Purpose /*purpose*/) const { return Json::object(); }
  /// What a row holds, as in "1024 tokens".
  virtual std::string describe_row() const = 0;

  /// The same model with every feature but narrow, on fresh weights and generated data. `small` is
  /// the rehearsal's recipe, whose degrees it must fit; it adapts the keys that concern it.
  virtual TaskMaker miniature(Recipe& small, Scale scale, Replacements& replacements) const = 0;

  /// These check the initial weights and prepare the data. The methods below need both done,
  /// except for shape-only batches.
  virtual void open_weights(Findings& findings) = 0;
  virtual void open_data(Findings& findings) = 0;

  virtual const ModelFiles& model_files() const = 0;
  virtual void load_initial_weights(const ParamStore& store) const = 0;

  /// The rows in one pass; 0 if there is no such data.
  virtual int64_t rows(Purpose purpose) const = 0;
  /// What was counted while preparing the data.
  virtual Json data_report() const = 0;

  virtual Counts count(const BatchRequest& request) const = 0;
  virtual std::unique_ptr<MicroBatch> micro_batch(const BatchRequest& request,
                                                  const ParamStore& store, const Groups& groups,
                                                  std::optional<TrainingStep> training) const = 0;
};

}  // namespace lockstep
