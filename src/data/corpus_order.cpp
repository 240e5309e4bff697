#include "data/corpus_order.h"

#include <algorithm>
#include <bit>
#include <limits>
#include <random>

#include "base/error.h"
#include "base/text.h"

namespace lockstep::data {
namespace {

/// Megatron draws 32 bits for each swap, which is as far as one order reaches.
constexpr int64_t kLongestOrder = std::numeric_limits<uint32_t>::max();
/// A last epoch of which less than this share is needed is shuffled apart from the others.
constexpr double kSeparateBelow = 0.8;

/// NumPy's RandomState.shuffle.
template <typename Item>
void shuffle(std::span<Item> items, std::mt19937& generator) {
  for (int64_t last = std::ssize(items) - 1; last > 0; --last) {
    const uint64_t mask = std::bit_ceil(static_cast<uint64_t>(last) + 1) - 1;
    uint64_t other = generator() & mask;
    while (std::cmp_greater(other, last)) other = generator() & mask;
    std::swap(items[last], items[other]);
  }
}

template <typename Item>
void shuffle_in_two(std::vector<Item>& items, int64_t boundary, std::mt19937& generator) {
  shuffle(std::span(items).first(boundary), generator);
  shuffle(std::span(items).subspan(boundary), generator);
}

void check_length(const Stretch& stretch, double entries) {
  if (entries <= static_cast<double>(kLongestOrder)) return;
  throw InputError(
      "one sample order of {} would have {:.3g} entries, and can have {}; lower or clear "
      "data.megatron.samples, or split the corpus",
      stretch.corpus().prefix().string(), entries, with_commas(kLongestOrder));
}

std::vector<uint32_t> repeated_sequences(const Stretch& stretch, int64_t epochs) {
  check_length(stretch, static_cast<double>(epochs) * static_cast<double>(stretch.sequences()));
  std::vector<uint32_t> sequences(epochs * stretch.sequences());
  for (int64_t slot = 0; slot < std::ssize(sequences); ++slot) {
    sequences[slot] = static_cast<uint32_t>(slot % stretch.sequences());
  }
  return sequences;
}

std::vector<Cursor> window_starts(const Stretch& stretch, const std::vector<uint32_t>& sequences,
                                  int64_t seq_length, int64_t windows) {
  check_length(stretch, static_cast<double>(windows));
  std::vector<Cursor> starts(windows);
  Cursor cursor;
  for (Cursor& start : starts) {
    while (cursor.offset >= stretch.length(sequences[cursor.slot])) {
      cursor.offset -= stretch.length(sequences[cursor.slot++]);
    }
    start = cursor;
    cursor.offset += seq_length;
  }
  return starts;
}

}  // namespace

Stretch::Stretch(std::shared_ptr<const IndexedTokens> corpus, int64_t first, int64_t end)
    : corpus_(std::move(corpus)), first_(first), end_(end) {
  for (int64_t sequence = first; sequence < end; ++sequence) tokens_ += corpus_->length(sequence);
}

int64_t Stretch::length(int64_t sequence) const {
  return corpus_->length(number(sequence)) - (sequence == 0 ? cut_front_ : 0) -
         (sequence == sequences() - 1 ? cut_back_ : 0);
}

int64_t Stretch::position(int64_t sequence) const {
  return corpus_->position(number(sequence)) + (sequence == 0 ? cut_front_ : 0);
}

Stretch Stretch::without_first(int64_t count) const {
  Stretch rest = *this;
  rest.tokens_ -= count;
  while (count >= rest.length(0)) {
    count -= rest.length(0);
    ++rest.first_;
    rest.cut_front_ = 0;
  }
  rest.cut_front_ += count;
  return rest;
}

Stretch Stretch::first(int64_t count) const {
  if (count >= tokens_) return *this;
  Stretch start = *this;
  start.tokens_ = count;
  int64_t excess = tokens_ - count;
  while (excess > start.length(start.sequences() - 1)) {
    excess -= start.length(start.sequences() - 1);
    --start.end_;
    start.cut_back_ = 0;
  }
  start.cut_back_ += excess;
  return start;
}

int64_t full_windows(int64_t tokens, int64_t seq_length) {
  return std::max<int64_t>(0, tokens - 1) / seq_length;
}

WindowOrder file_order(const Stretch& stretch, int64_t seq_length, int64_t windows) {
  WindowOrder order{.sequences = repeated_sequences(stretch, 1)};
  order.windows = window_starts(stretch, order.sequences, seq_length, windows);
  return order;
}

WindowOrder megatron_order(const Stretch& stretch, int64_t seq_length,
                           std::optional<int64_t> samples, uint32_t seed) {
  const int64_t wanted = samples.value_or(0);
  check_length(stretch, static_cast<double>(wanted));
  const int64_t tokens = stretch.tokens();
  const int64_t epochs = ((wanted * seq_length) + tokens) / tokens;
  const int64_t before_last = full_windows((epochs - 1) * tokens, seq_length);
  const auto threshold =
      static_cast<int64_t>(kSeparateBelow * static_cast<double>(full_windows(tokens, seq_length)));
  const bool is_last_separate = epochs > 1 && wanted - before_last < threshold;

  std::mt19937 generator(seed);
  WindowOrder order{.sequences = repeated_sequences(stretch, epochs)};
  shuffle_in_two(order.sequences, is_last_separate ? (epochs - 1) * stretch.sequences() : 0,
                 generator);
  order.windows = window_starts(stretch, order.sequences, seq_length,
                                full_windows(epochs * tokens, seq_length));
  shuffle_in_two(order.windows, is_last_separate ? before_last : 0, generator);
  return order;
}

}  // namespace lockstep::data
