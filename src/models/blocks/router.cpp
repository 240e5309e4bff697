#include "models/blocks/router.h"

#include <ATen/ATen.h>

#include <algorithm>

namespace lockstep {
namespace {

constexpr double kLeastSum = 1e-20;

ParamSpec router_matrix(const Site& site, const MoeConfig& config) {
  ParamSpec spec = whole_matrix(site, config.experts, site.model.width);
  spec.storage = Storage::fp32;
  return spec;
}

at::Tensor score(const at::Tensor& logits, Scoring scoring) {
  switch (scoring) {
    case Scoring::softmax: return logits.softmax(1);
    case Scoring::sigmoid: return logits.sigmoid();
    case Scoring::sqrt_softplus: return at::softplus(logits).sqrt();
  }
  return {};
}

at::Tensor normalised(const at::Tensor& scores) {
  return scores / (scores.sum(1, /*keepdim=*/true) + kLeastSum);
}

/// How often real tokens name each of `count` bins in `bins` [tokens, top_k].
at::Tensor tally(const at::Tensor& bins, const at::Tensor& is_real, int64_t count) {
  return at::zeros({count}, bins.options())
      .scatter_add_(0, bins.flatten(), is_real.unsqueeze(1).expand_as(bins).flatten());
}

/// The runs of tokens that are balanced apart: each row, or the whole micro-batch.
struct BalanceSets {
  at::Tensor set_of_token;  ///< int64 [local tokens]
  at::Tensor sizes;         ///< fp32 [sets]: the real tokens on all ranks, but at least 1
};

BalanceSets balance_sets(BalanceScope scope, const ForwardContext& context) {
  const std::vector<Row>& rows = context.batch().rows();
  const auto set_of = [scope](int64_t row, int64_t /*place*/) {
    return scope == BalanceScope::sequence ? row : 0;
  };
  std::vector<float> sizes(set_of(std::ssize(rows) - 1, 0) + 1);
  for (int64_t row = 0; row < std::ssize(rows); ++row) {
    sizes[set_of(row, 0)] += static_cast<float>(rows[row].length);
  }
  return {context.on_device(context.batch().collect(Tokens::local, set_of)),
          context.on_device(at::tensor(sizes).clamp_min(1))};
}

}  // namespace

Router::Router(const Site& site, const MoeConfig& config)
    : loads_(site.scope.full_name("loads")),
      balance_(site.scope.full_name("balance")),
      config_(config),
      settings_(site.recipe.moe),
      projection_(site, router_matrix(site, config)) {
  if (config.selection == Selection::biased_scores) {
    bias_ = site.scope.declare({.name = "bias",
                                .shape = {config.experts},
                                .storage = Storage::fp32,
                                .kind = ParamKind::buffer});
    site.scope.add_rule(BalanceRule{loads_, *bias_});
  } else if (config.selection == Selection::token_table) {
    table_ = site.scope.declare({.name = "table",
                                 .shape = {site.model.vocabulary, config.choice.top_k},
                                 .init = CyclicInit{config.experts},
                                 .storage = Storage::int64,
                                 .kind = ParamKind::buffer});
  }
}

Routing Router::operator()(const at::Tensor& x, Flow& flow, const ForwardContext& context) const {
  const at::Tensor scores = score(projection_(x.to(at::kFloat), context), config_.scoring);
  const at::Tensor experts = choose(scores.detach(), context);

  if (const std::optional<double> scale = context.scale_of(kBalanceLoss)) {
    flow.terms.push_back(balance_loss(scores, experts, *scale, context));
  }
  if (bias_ && context.is_training()) {
    const at::Tensor is_real = context.on_device(context.batch().is_real(Tokens::local));
    flow.statistics.push_back({loads_, tally(experts, is_real, config_.experts)});
  }

  const at::Tensor chosen = scores.gather(1, experts);
  const at::Tensor weights = config_.normalises_weights ? normalised(chosen) : chosen;
  return {experts, weights * config_.weight_scale};
}

bool Router::is_forced() const { return settings_.force_balance && !table_; }

at::Tensor Router::choose(const at::Tensor& scores, const ForwardContext& context) const {
  const TokenBatch& batch = context.batch();
  if (table_) {
    const at::Tensor ids = context.on_device(batch.ids(Tokens::local));
    return context.weight(*table_).value.index({ids});
  }
  if (is_forced()) {
    const int64_t top_k = config_.choice.top_k;
    const at::Tensor firsts = batch.numbers(Tokens::local).unsqueeze(1) * top_k;
    return context.on_device((firsts + at::arange(top_k)).remainder(config_.experts));
  }
  const at::Tensor ranked = bias_ ? scores + context.weight(*bias_).value : scores;
  return context.choose_experts(loads_, ranked, config_.choice);
}

// For a set of n tokens: experts / (top_k · n²) · Σₑ (times chosen)ₑ · Σₜ shareₜₑ. The counts carry
// no gradient, so the loss is linear in the shares and their coefficients are its gradient.
Term Router::balance_loss(const at::Tensor& scores, const at::Tensor& chosen, double scale,
                          const ForwardContext& context) const {
  const int64_t experts = config_.experts;
  const int64_t top_k = config_.choice.top_k;
  const at::Tensor shares = normalised(scores);
  const at::Tensor counted =
      is_forced() ? chosen : context.choose_experts(balance_, shares.detach(), {.top_k = top_k});

  const BalanceSets sets = balance_sets(settings_.balance_scope, context);
  const at::Tensor is_real = context.on_device(context.batch().is_real(Tokens::local));
  const at::Tensor bins = counted + (sets.set_of_token.unsqueeze(1) * experts);
  const at::Tensor counts = tally(bins, is_real, sets.sizes.numel() * experts);
  context.along(Axis::sequence).all_reduce(counts, Reduction::sum, balance_).wait();

  const at::Tensor sizes = sets.sizes.unsqueeze(1);
  const at::Tensor by_set = counts.view({-1, experts}) * experts / (sizes * sizes * top_k);
  const at::Tensor coefficients = by_set.index({sets.set_of_token}) * is_real.unsqueeze(1);
  return {.name = kBalanceLoss,
          .sum = (shares.detach() * coefficients).sum(),
          .root = shares,
          .root_gradient = coefficients * scale};
}

}  // namespace lockstep
