#include "ops/cpu/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/cpu/block_choice.cpp"
#include <hwy/foreach_target.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <span>
#include <vector>

#include "ops/cpu/attention_tiles-inl.h"

HWY_BEFORE_NAMESPACE();
namespace lockstep::ops::cpu::HWY_NAMESPACE {
namespace {

/// One thread's room for choosing, a query at a time. Keys lie in the lanes, so a score does not
/// depend on where its key lies, and equal keys tie exactly.
class BlockChooser {
 public:
  BlockChooser(const IndexerRows& rows, const BlockChoice& choice, const ChosenBlocks& chosen)
      : rows_(rows),
        choice_(choice),
        chosen_(chosen),
        heads_(rows.q.size(1)),
        width_(rows.q.size(2)),
        choosers_(chosen.blocks.size(1)),
        q_(heads_, width_),
        products_(heads_, kTileKeys) {}

  void run(int64_t query) {
    const int64_t begin = choice_.ranges->begin[query];
    const int64_t length = std::max<int64_t>(0, choice_.ranges->end[query] - begin);
    blocks_ = (length + choice_.block_size - 1) / choice_.block_size;
    scores_.assign(choosers_ * blocks_, -kInfinity);
    const Rows q(rows_.q);
    for (int64_t head = 0; head < heads_; ++head) {
      copy_scaled(q(query, head), 1, q_.matrix().row(head), width_);
    }
    const Matrix k{rows_.k.data_ptr<float>(), rows_.k.size(1)};
    for (int64_t first = 0; first < length; first += kTileKeys) {
      const Span keys{first, std::min(kTileKeys, length - first)};
      multiply_tile({q_.matrix(), k.from(0, begin + first), heads_, width_, keys.count},
                    Result::stored, products_.matrix());
      if (rows_.head_weights.defined()) join_heads(query, keys.count);
      keep_maxima(keys);
    }
    for (int64_t chooser = 0; chooser < choosers_; ++chooser) write_best(query, chooser);
  }

 private:
  /// Leaves the joint scores in the first row of the products.
  void join_heads(int64_t query, int64_t keys) {
    const float* weights = rows_.head_weights.const_data_ptr<float>() + (query * heads_);
    const Matrix products = products_.matrix();
    for_each_vector(keys, [&](Span at) {
      Vector sum = splat(0);
      for (int64_t head = 0; head < heads_; ++head) {
        sum = hn::MulAdd(hn::Max(products.row(head).load(at), splat(0)), splat(weights[head]), sum);
      }
      products.row(0).store(at, sum);
    });
  }

  // std::max passes over NaN here, which would break the order of a sort.
  void keep_maxima(Span keys) {
    const Matrix products = products_.matrix();
    for (int64_t key = 0; key < keys.count; ++key) {
      const int64_t block = (keys.first + key) / choice_.block_size;
      for (int64_t chooser = 0; chooser < choosers_; ++chooser) {
        float& best = scores_[(chooser * blocks_) + block];
        best = std::max(best, products(chooser, key));
      }
    }
  }

  void write_best(int64_t query, int64_t chooser) {
    const std::span scores = std::span(scores_).subspan(chooser * blocks_, blocks_);
    std::ranges::fill(scores.last(std::min(choice_.last_blocks, blocks_)), kInfinity);
    order_.resize(blocks_);
    std::iota(order_.begin(), order_.end(), 0);
    const int64_t ranked = std::min(choice_.top_k + 1, blocks_);
    std::ranges::partial_sort(order_, order_.begin() + ranked, [&](int64_t one, int64_t other) {
      return scores[one] != scores[other] ? scores[one] > scores[other] : one < other;
    });

    const int64_t row = (query * choosers_) + chooser;
    int64_t* blocks = chosen_.blocks.data_ptr<int64_t>() + (row * choice_.top_k);
    float* best = chosen_.scores.data_ptr<float>() + (row * (choice_.top_k + 1));
    for (int64_t place = 0; place <= choice_.top_k; ++place) {
      const int64_t block = place < ranked ? order_[place] : -1;
      if (place < choice_.top_k) blocks[place] = block;
      best[place] = block >= 0 && std::isfinite(scores[block]) ? scores[block] : 0;
    }
  }

  const IndexerRows& rows_;
  const BlockChoice& choice_;
  const ChosenBlocks& chosen_;
  int64_t heads_;
  int64_t width_;
  int64_t choosers_;
  Scratch q_;
  Scratch products_;
  int64_t blocks_ = 0;         ///< Of the query in hand.
  std::vector<float> scores_;  ///< [choosers, blocks]
  std::vector<int64_t> order_;
};

void choose_blocks(const IndexerRows& rows, const BlockChoice& choice, const ChosenBlocks& chosen) {
  std::vector<int64_t> costs(rows.q.size(0));
  for (int64_t query = 0; query < std::ssize(costs); ++query) {
    costs[query] = (keys_seen(*choice.ranges, {query, 1}).count + 1) * rows.q.size(1);
  }
  for_each_part(split_work(costs), [&](int64_t /*index*/, Span queries) {
    BlockChooser chooser(rows, choice, chosen);
    for (int64_t query = queries.first; query < queries.end(); ++query) chooser.run(query);
  });
}

}  // namespace
}  // namespace lockstep::ops::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace lockstep::ops::cpu {
LOCKSTEP_EXPORT_KERNEL(choose_blocks)
}  // namespace lockstep::ops::cpu
#endif
