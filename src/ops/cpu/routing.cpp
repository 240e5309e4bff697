#include "ops/cpu/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/cpu/routing.cpp"
#include <hwy/foreach_target.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <span>
#include <vector>

#include "ops/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lockstep::ops::cpu::HWY_NAMESPACE {
namespace {

/// The best few of the scores offered to it, best first. Of equal scores the earliest wins, and
/// NaN is the best of all, as in a sort.
class Leaders {
 public:
  struct Entry {
    float score = 0;
    int64_t index = 0;
  };

  explicit Leaders(int64_t count) : count_(count) { entries_.reserve(count); }

  std::vector<Entry>& entries() { return entries_; }

  void offer(float score, int64_t index) {
    if (entries_.size() < count_) {
      entries_.emplace_back();
    } else if (!beats(score, entries_.back().score)) {
      return;
    }
    size_t place = entries_.size() - 1;
    for (; place > 0 && beats(score, entries_[place - 1].score); --place) {
      entries_[place] = entries_[place - 1];
    }
    entries_[place] = {score, index};
  }

  void offer(const float* scores, Span indices) {
    for (int64_t index = indices.first; index < indices.end(); ++index) offer(scores[index], index);
  }

 private:
  static bool beats(float score, float other) { return !(score <= other) && !std::isnan(other); }

  size_t count_;
  std::vector<Entry> entries_;
};

/// One thread's room for choosing.
class Chooser {
 public:
  Chooser(const ExpertChoice& choice, int64_t experts)
      : choice_(choice),
        group_size_(experts / choice.groups),
        groups_(choice.top_groups),
        experts_(choice.top_k) {}

  void choose(const float* scores, int64_t* chosen) {
    experts_.entries().clear();
    if (choice_.top_groups == choice_.groups) {
      experts_.offer(scores, {0, choice_.groups * group_size_});
    } else {
      rank_groups(scores);
      for (const auto& group : groups_.entries()) experts_.offer(scores, members(group.index));
    }
    std::ranges::transform(experts_.entries(), chosen, &Leaders::Entry::index);
  }

 private:
  Span members(int64_t group) const { return {group * group_size_, group_size_}; }

  /// Leaves the eligible groups in order of index.
  void rank_groups(const float* scores) {
    groups_.entries().clear();
    for (int64_t group = 0; group < choice_.groups; ++group) {
      best_two_.entries().clear();
      best_two_.offer(scores, members(group));
      float sum = 0;
      for (const auto& entry : best_two_.entries()) sum += entry.score;
      groups_.offer(sum, group);
    }
    std::ranges::sort(groups_.entries(), {}, &Leaders::Entry::index);
  }

  ExpertChoice choice_;
  int64_t group_size_;
  Leaders best_two_{2};
  Leaders groups_;
  Leaders experts_;
};

void choose_experts(In scores, const ExpertChoice& choice, Out experts) {
  const auto* all_scores = scores.const_data_ptr<float>();
  auto* chosen = experts.data_ptr<int64_t>();
  const int64_t count = scores.size(1);
  for_each_part(split_work(scores.size(0), count), [&](int64_t /*index*/, Span tokens) {
    Chooser chooser(choice, count);
    for (int64_t token = tokens.first; token < tokens.end(); ++token) {
      chooser.choose(all_scores + (token * count), chosen + (token * choice.top_k));
    }
  });
}

void order_by_expert(In experts, const ExpertOrder& order) {
  const std::span chosen(experts.const_data_ptr<int64_t>(), experts.numel());
  const std::span counts(order.counts.data_ptr<int64_t>(), order.counts.numel());
  std::ranges::fill(counts, 0);
  for (const int64_t expert : chosen) ++counts[expert];
  std::vector<int64_t> next_row(counts.size());
  std::exclusive_scan(counts.begin(), counts.end(), next_row.begin(), int64_t{0});
  auto* assignment_of_row = order.assignment_of_row.data_ptr<int64_t>();
  auto* row_of_assignment = order.row_of_assignment.data_ptr<int64_t>();
  for (int64_t assignment = 0; assignment < std::ssize(chosen); ++assignment) {
    const int64_t row = next_row[chosen[assignment]]++;
    assignment_of_row[row] = assignment;
    row_of_assignment[assignment] = row;
  }
}

/// Each assignment's row and weight.
class Assignments {
 public:
  Assignments(In rows, In weights, In row_of_assignment)
      : rows_(rows),
        weights_(weights.defined() ? weights.const_data_ptr<float>() : nullptr),
        row_of_assignment_(row_of_assignment.const_data_ptr<int64_t>()),
        top_k_(row_of_assignment.size(1)) {}

  int64_t top_k() const { return top_k_; }
  Row row(int64_t assignment) const { return rows_(row_of_assignment_[assignment]); }
  float weight(int64_t assignment) const { return weights_ == nullptr ? 1 : weights_[assignment]; }

 private:
  Rows rows_;
  const float* weights_;
  const int64_t* row_of_assignment_;
  int64_t top_k_;
};

void spread(In x, In weights, In row_of_assignment, Out rows) {
  const Assignments all(rows, weights, row_of_assignment);
  const Rows tokens(x);
  const int64_t width = x.size(1);
  for_each_item(rows.size(0), width, [&](int64_t index) {
    copy_scaled(tokens(index / all.top_k()), all.weight(index), all.row(index), width);
  });
}

void combine(In rows, In weights, In row_of_assignment, Out x) {
  const Assignments all(rows, weights, row_of_assignment);
  const Rows tokens(x);
  const int64_t width = x.size(1);
  for_each_item(x.size(0), all.top_k() * width, [&](int64_t token) {
    for_each_vector(width, [&](Span at) {
      Vector sum = splat(0);
      for (int64_t index = token * all.top_k(); index < (token + 1) * all.top_k(); ++index) {
        sum = hn::MulAdd(all.row(index).load(at), splat(all.weight(index)), sum);
      }
      tokens(token).store(at, sum);
    });
  });
}

void row_products(In rows, In x, In row_of_assignment, Out products) {
  const Assignments all(rows, {}, row_of_assignment);
  const Rows tokens(x);
  auto* results = products.data_ptr<float>();
  const int64_t width = x.size(1);
  for_each_item(rows.size(0), width, [&](int64_t index) {
    results[index] = dot(tokens(index / all.top_k()), all.row(index), width);
  });
}

}  // namespace
}  // namespace lockstep::ops::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::ops::cpu {
LOCKSTEP_EXPORT_KERNEL(choose_experts)
LOCKSTEP_EXPORT_KERNEL(order_by_expert)
LOCKSTEP_EXPORT_KERNEL(spread)
LOCKSTEP_EXPORT_KERNEL(combine)
LOCKSTEP_EXPORT_KERNEL(row_products)
}  // namespace lockstep::ops::cpu
#endif
