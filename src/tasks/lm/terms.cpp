#include "tasks/lm/terms.h"

#include <algorithm>
#include <map>
#include <string>
#include <variant>

#include "models/blocks/block.h"
#include "models/token_batch.h"

namespace lockstep {

bool has_experts(const ModelConfig& model) {
  const auto is_sparse = [](const LayerConfig& layer) {
    return std::holds_alternative<MoeConfig>(layer.feed_forward);
  };
  return std::ranges::any_of(model.layers, is_sparse) ||
         (model.mtp_layer && is_sparse(*model.mtp_layer));
}

std::vector<TermWeight> lm_terms(const Recipe& recipe, const ModelConfig& model) {
  std::vector<TermWeight> terms{{kLoss}};
  if (model.mtp_layer) terms.push_back({kMtpLoss, recipe.mtp.loss_weight});
  if (has_experts(model) && recipe.moe.balance_loss > 0) {
    terms.push_back({kBalanceLoss, recipe.moe.balance_loss});
  }
  return terms;
}

Counts count_rows(const std::vector<Row>& rows, const std::vector<TermWeight>& terms,
                  BalanceScope scope) {
  Counts counts;
  int64_t targets = 0;
  int64_t targets_after_next = 0;
  for (const Row& row : rows) {
    counts.rows += row.length > 0 ? 1 : 0;
    counts.samples += row.samples;
    counts.tokens += row.length;
    for (int64_t place = 0; place < row.length; ++place) {
      targets += row.labels[place] != kNoTarget ? 1 : 0;
      targets_after_next += label_after_next(row, place) != kNoTarget ? 1 : 0;
    }
  }
  const int64_t balanced_sets =
      scope == BalanceScope::sequence ? counts.rows : std::min<int64_t>(1, counts.rows);
  const std::map<std::string, int64_t> by_name{
      {kLoss, targets}, {kMtpLoss, targets_after_next}, {kBalanceLoss, balanced_sets}};
  for (const TermWeight& term : terms) counts.terms.push_back(by_name.at(term.name));
  return counts;
}

}  // namespace lockstep
