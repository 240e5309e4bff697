#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <functional>
#include <set>
#include <span>
#include <vector>

#include "infer/runner.h"

namespace lockstep {

using TokenIds = std::vector<int64_t>;

/// Guesses how the sequences in a cache's slots go on. No guess changes the text.
class Drafter {
 public:
  /// A sequence's newest token, which the target has chosen and not yet read.
  struct Anchor {
    int64_t slot = 0;
    int64_t token = 0;
  };

  virtual ~Drafter() = default;

  /// As Runner::capture takes them.
  virtual std::vector<int64_t> capture_layers() const = 0;
  /// The slot starts another sequence.
  virtual void reset(int64_t slot) = 0;
  /// The states [tokens, taps × width] of the slot's next tokens that the target has accepted.
  virtual void extend(int64_t slot, const at::Tensor& tapped) = 0;
  /// For each anchor, the tokens that should follow it.
  virtual std::vector<TokenIds> propose(const std::vector<Anchor>& anchors) = 0;
};

struct Prompt {
  int64_t row = 0;  ///< Its place in its file, from 0.
  TokenIds ids;
};

struct Answer {
  TokenIds ids;               ///< The new tokens, with any stop token.
  int64_t target_passes = 0;  ///< The one over the prompt included.
  bool has_stopped = false;   ///< Else it was cut off.
};

/// Sums over answers.
struct DecodeTotals {
  int64_t answers = 0;
  int64_t cut_off = 0;
  int64_t tokens = 0;
  int64_t target_passes = 0;

  void add(const Answer& answer);
  /// The mean number of tokens that a pass gives, apart from those over the prompts; 1 without any.
  double acceptance_length() const;
};

struct DecodeOptions {
  int64_t max_tokens = 1;
  int64_t batch = 1;  ///< Sequences at once.
  std::set<int64_t> stop_tokens;
};

using AnswerSink = std::function<void(const Prompt&, const Answer&)>;

/// Answers the prompts greedily, and hands each answer over as it ends; the next prompt then takes
/// its slot. `drafter` may be null. All of the runner's ranks call it, and get the same answers.
void decode(Runner& runner, Drafter* drafter, std::span<const Prompt> prompts,
            const DecodeOptions& options, const AnswerSink& sink);

}  // namespace lockstep
