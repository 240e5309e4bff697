#include "tasks/lm/miniature.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <variant>

#include "plan/degrees.h"
#include "tasks/lm/layer_choice.h"

namespace lockstep {
namespace {

class Shrinker {
 public:
  Shrinker(int64_t true_tensor, Recipe& small, Scale scale, Replacements& replacements)
      : true_tensor_(true_tensor),
        recipe_(small),
        parallel_(small.parallel),
        scale_(scale),
        replacements_(replacements) {}

  void shrink(ModelConfig& model) {
    const int64_t tokens = scale_ == Scale::full ? 16 : 32;
    cap("data.seq_length", recipe_.data.seq_length,
        round_up(tokens, 2 * parallel_.context * parallel_.tensor));
    cap("width", model.width, scale_ == Scale::full ? 16 : 32);
    cap("vocabulary", model.vocabulary, dealt_alike(model.vocabulary, 64));
    if (model.padding_token) *model.padding_token %= model.vocabulary;
    // At the usual deviation so narrow a model would be nearly linear, and would hide faults.
    const double deviation = std::round(60 / std::sqrt(static_cast<double>(model.width))) / 100;
    replacements_.set("initial deviation", model.init_deviation, deviation);
    if (recipe_.optimizer.qk_clip) {
      replacements_.set("optimizer.qk_clip, so that it acts", *recipe_.optimizer.qk_clip, 0.5);
    }
    thin_out(model.rope);
    for (LayerConfig& layer : model.layers) shrink(layer);
    if (model.mtp_layer) shrink(*model.mtp_layer);
  }

 private:
  static constexpr int64_t kRotaryWidth = 4;

  void cap(std::string what, int64_t& size, int64_t most) {
    replacements_.cap(std::move(what), size, most);
  }

  /// About `wanted`, and as evenly or unevenly dealt to the tensor ranks as `size` is.
  int64_t dealt_alike(int64_t size, int64_t wanted) const {
    return round_up(wanted, parallel_.tensor) + (size % true_tensor_ == 0 ? 0 : 1);
  }

  int64_t ranks_sharing_heads() const {
    const bool trades_heads = parallel_.context_method == ContextMethod::ulysses;
    return parallel_.tensor * (trades_heads ? parallel_.context : 1);
  }

  /// Keeps pairs from the whole range of frequencies.
  void thin_out(RopeConfig& rope) {
    true_rotary_width_ = 2 * std::ssize(rope.frequencies);
    if (true_rotary_width_ <= kRotaryWidth) return;
    std::vector<float> kept(kRotaryWidth / 2);
    for (size_t pair = 0; pair < kept.size(); ++pair) {
      kept[pair] = rope.frequencies[pair * rope.frequencies.size() / (2 * kept.size())];
    }
    rope.frequencies = std::move(kept);
  }

  /// Of a head that is rotated whole, or only in part, as it was.
  int64_t head_width_for(int64_t true_width) const {
    return true_width == true_rotary_width_ ? kRotaryWidth : 2 * kRotaryWidth;
  }

  void shrink(LayerConfig& layer) {
    std::visit([&](auto& block) { shrink(block); }, layer.attention);
    std::visit([&](auto& block) { shrink(block); }, layer.feed_forward);
    for (AdapterConfig& adapter : layer.adapters) {
      cap("adapter rank", adapter.rank, 3);
      replacements_.set("deviation of lora_B, so that lora_A has a gradient", adapter.b_deviation,
                        0.1);
    }
  }

  void shrink(GroupedAttentionConfig& attention) {
    const bool shares_keys = attention.kv_heads < attention.heads;
    const int64_t kv_heads = std::min(attention.kv_heads, std::max<int64_t>(2, parallel_.tensor));
    const int64_t heads = std::lcm(kv_heads * (shares_keys ? 2 : 1), ranks_sharing_heads());
    if (heads < attention.heads) {
      cap("query heads", attention.heads, heads);
      cap("key/value heads", attention.kv_heads, shares_keys ? kv_heads : heads);
    }
    cap("head width", attention.head_width, head_width_for(attention.head_width));
    if (attention.window) cap("window", *attention.window, recipe_.data.seq_length / 3);
    if (attention.indexer) shrink(*attention.indexer);
  }

  // Blocks and entries are so small that even a short document has more than a query keeps.
  void shrink(BlockIndexerConfig& indexer) {
    cap("indexer width", indexer.head_width, head_width_for(indexer.head_width));
    cap("keys a block", indexer.block_size, 2);
    cap("local blocks", indexer.local_blocks, indexer.local_blocks < indexer.top_k ? 2 : 3);
    cap("blocks a query", indexer.top_k, 3);
  }

  void shrink(CompressorConfig& compressor) {
    if (!compressor.indexer) return cap("tokens an entry", compressor.rate, 3);
    EntryIndexerConfig& indexer = *compressor.indexer;
    cap("tokens an indexed entry", compressor.rate, 2);
    cap("indexer heads", indexer.heads, 4);
    cap("indexer width", indexer.head_width, head_width_for(indexer.head_width));
    cap("entries a query", indexer.top_k, 2);
  }

  void shrink(CompressedAttentionConfig& attention) {
    const int64_t groups =
        std::min(attention.output_groups, std::max<int64_t>(2, parallel_.tensor));
    const int64_t heads = std::lcm(2 * groups, parallel_.tensor);
    if (heads < attention.heads) {
      cap("query heads", attention.heads, heads);
      cap("output groups", attention.output_groups, groups);
    }
    thin_out(attention.rope);
    cap("head width", attention.head_width, head_width_for(attention.head_width));
    cap("query latent", attention.query_rank, 12);
    cap("output latent", attention.output_rank, 6);
    cap("window", attention.window, 4);
    if (attention.compressor) shrink(*attention.compressor);
  }

  void shrink(LatentAttentionConfig& attention) {
    const auto key_width = [&] { return attention.plain_width + attention.rope_width; };
    const auto true_key_width = static_cast<double>(key_width());
    cap("query heads", attention.heads, round_up(2, ranks_sharing_heads()));
    if (attention.query_rank) cap("query latent", *attention.query_rank, 12);
    cap("key/value latent", attention.kv_rank, 8);
    cap("plain key width", attention.plain_width, 6);
    cap("rotary key width", attention.rope_width, kRotaryWidth);
    cap("value width", attention.value_width, 5);
    attention.scale *= std::sqrt(true_key_width / static_cast<double>(key_width()));
  }

  void shrink(MlpConfig& mlp) {
    cap("MLP width", mlp.inner_width, dealt_alike(mlp.inner_width, 24));
  }

  void shrink(MoeConfig& moe) {
    cap("expert width", moe.inner_width, scale_ == Scale::full ? 4 : 10);
    cap("shared expert width", moe.shared_width, 12);
    const int64_t experts = std::lcm(8, 2 * parallel_.expert);
    if (scale_ == Scale::full || moe.experts <= experts) return;
    ops::ExpertChoice& choice = moe.choice;
    cap("experts", moe.experts, experts);
    cap("experts a token", choice.top_k, 2);
    cap("expert groups a token", choice.top_groups, choice.top_groups < choice.groups ? 1 : 2);
    cap("expert groups", choice.groups, 2);
  }

  int64_t true_tensor_;
  Recipe& recipe_;
  const ParallelSettings& parallel_;
  Scale scale_;
  Replacements& replacements_;
  int64_t true_rotary_width_ = 0;
};

}  // namespace

ModelConfig shrink(ModelConfig model, int64_t true_tensor, Recipe& small, Scale scale,
                   Replacements& replacements) {
  if (scale == Scale::small) drop_repeated_layers(model, small, replacements);
  Shrinker(true_tensor, small, scale, replacements).shrink(model);
  return model;
}

}  // namespace lockstep
