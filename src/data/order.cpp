#include "data/order.h"

#include <algorithm>
#include <limits>
#include <numeric>

#include "base/random.h"

namespace lockstep::data {
namespace {

/// An endless blend repeats its pattern of sources after at least so many rows.
constexpr int64_t kShortestPattern = int64_t{1} << 20;
constexpr int64_t kRowsBetweenMarks = 256;

int64_t total_size(const std::vector<SharedRows>& sources) {
  int64_t total = 0;
  for (const SharedRows& source : sources) total += source->size();
  return total;
}

class ShuffledRows : public Rows {
 public:
  ShuffledRows(SharedRows rows, uint64_t seed) : rows_(std::move(rows)), seed_(seed) {}

  int64_t size() const override { return rows_->size(); }

  Row at(int64_t index) const override {
    const RandomStream stream(seed_, "row order", index / size());
    return rows_->at(permuted_index(stream, size(), index % size()));
  }

 private:
  SharedRows rows_;
  uint64_t seed_;
};

class ConcatenatedRows : public Rows {
 public:
  explicit ConcatenatedRows(std::vector<SharedRows> sources) : sources_(std::move(sources)) {
    for (const SharedRows& source : sources_) starts_.push_back(starts_.back() + source->size());
  }

  int64_t size() const override { return starts_.back(); }

  Row at(int64_t index) const override {
    index %= size();
    const int64_t source = std::ranges::upper_bound(starts_, index) - starts_.begin() - 1;
    return sources_[source]->at(index - starts_[source]);
  }

 private:
  std::vector<SharedRows> sources_;
  std::vector<int64_t> starts_{0};
};

struct Pattern {
  std::vector<double> weights;
  std::vector<int64_t> quotas;  ///< The most rows to take from each source. Empty: no limit.
  int64_t length = 0;
  bool replays = false;  ///< Whether the sources start again when the pattern does.
};

/// The rule needs the counts so far, so they are kept at intervals and replayed from there.
class BlendedRows : public Rows {
 public:
  BlendedRows(std::vector<SharedRows> sources, Pattern pattern, int64_t size)
      : sources_(std::move(sources)),
        pattern_(std::move(pattern)),
        size_(size),
        totals_(sources_.size()) {
    for (int64_t item = 0; item < pattern_.length; ++item) {
      if (item % kRowsBetweenMarks == 0)
        marks_.insert(marks_.end(), totals_.begin(), totals_.end());
      ++totals_[choose(item, totals_)];
    }
  }

  int64_t size() const override { return size_; }

  Row at(int64_t index) const override {
    const int64_t item = index % pattern_.length;
    const auto mark = marks_.begin() + (item / kRowsBetweenMarks * std::ssize(sources_));
    std::vector<int64_t> taken(mark, mark + std::ssize(sources_));
    for (int64_t earlier = item - (item % kRowsBetweenMarks); earlier < item; ++earlier) {
      ++taken[choose(earlier, taken)];
    }
    const size_t source = choose(item, taken);
    const int64_t laps = pattern_.replays ? 0 : index / pattern_.length;
    return sources_[source]->at((laps * totals_[source]) + taken[source]);
  }

 private:
  size_t choose(int64_t item, const std::vector<int64_t>& taken) const {
    size_t chosen = 0;
    double largest = std::numeric_limits<double>::lowest();
    for (size_t source = 0; source < taken.size(); ++source) {
      if (!pattern_.quotas.empty() && taken[source] == pattern_.quotas[source]) continue;
      // Two statements, because a fused multiply-add would break ties differently.
      const double due = pattern_.weights[source] * static_cast<double>(std::max<int64_t>(item, 1));
      const double behind = due - static_cast<double>(taken[source]);
      if (behind > largest) {
        largest = behind;
        chosen = source;
      }
    }
    return chosen;
  }

  std::vector<SharedRows> sources_;
  Pattern pattern_;
  int64_t size_;
  std::vector<int64_t> totals_;  ///< Taken from each source by the whole pattern.
  std::vector<int64_t> marks_;   ///< [interval, source]
};

}  // namespace

SharedRows shuffled(SharedRows rows, uint64_t seed) {
  return std::make_shared<ShuffledRows>(std::move(rows), seed);
}

SharedRows concatenated(std::vector<SharedRows> sources) {
  return std::make_shared<ConcatenatedRows>(std::move(sources));
}

std::vector<double> normalised(std::vector<double> weights) {
  const double sum = std::accumulate(weights.begin(), weights.end(), 0.0);
  for (double& weight : weights) weight /= sum;
  return weights;
}

SharedRows blended(std::vector<SharedRows> sources, const std::vector<double>& weights,
                   std::optional<int64_t> length) {
  const int64_t size = length.value_or(total_size(sources));
  Pattern pattern{.weights = normalised(weights),
                  .length = length.value_or(std::max(size, kShortestPattern)),
                  .replays = length.has_value()};
  return std::make_shared<BlendedRows>(std::move(sources), std::move(pattern), size);
}

SharedRows interleaved(std::vector<SharedRows> sources) {
  const int64_t size = total_size(sources);
  Pattern pattern{.weights = normalised(sizes_of(sources)), .length = size};
  for (const SharedRows& source : sources) pattern.quotas.push_back(source->size());
  return std::make_shared<BlendedRows>(std::move(sources), std::move(pattern), size);
}

std::vector<double> sizes_of(const std::vector<SharedRows>& sources) {
  std::vector<double> sizes;
  sizes.reserve(sources.size());
  for (const SharedRows& source : sources) sizes.push_back(static_cast<double>(source->size()));
  return sizes;
}

}  // namespace lockstep::data
