#include "models/blocks/head.h"

#include <ATen/ATen.h>

#include "ops/head_loss.h"
#include "parallel/collectives.h"

namespace lockstep {
namespace {

at::Tensor merge_log_sum_exp(const at::Tensor& own, Group& group) {
  const at::Tensor of_ranks = at::empty({group.size(), own.numel()}, own.options());
  group.all_gather(of_ranks, own.contiguous(), "head.log_sum_exp").wait();
  const at::Tensor largest = of_ranks.amax(0);
  return (of_ranks - largest).exp_().sum(0).log_() + largest;
}

}  // namespace

Head::Head(const Site& site, const TokenTable& embedding)
    : table_(site.model.ties_embeddings ? embedding.shared_with(site) : TokenTable(site)),
      least_chunks_(site.recipe.train.loss_chunks.value_or(1)) {}

void Head::forward(int /*segment*/, Flow& flow, const ForwardContext& context) const {
  const TokenBatch& batch = context.batch();
  flow.terms.push_back(
      cross_entropy(kLoss, flow.take(kHidden), batch.labels(Tokens::context), context));
  if (flow.bundle.contains(kMtpHidden)) {
    flow.terms.push_back(cross_entropy(kMtpLoss, flow.take(kMtpHidden),
                                       batch.labels_after_next(Tokens::context), context));
  }
}

Term Head::cross_entropy(const std::string& name, const at::Tensor& hidden,
                         const at::Tensor& labels, const ForwardContext& context) const {
  Group& group = context.along(Axis::tensor);
  ops::HeadLossOptions options{.first_row = table_.first_row(group),
                               .vocabulary = table_.vocabulary(),
                               .gradient_scale = context.scale_of(name),
                               .least_chunks = least_chunks_};
  if (group.size() > 1) {
    options.merge_log_sum_exp = [&](const at::Tensor& own) {
      return merge_log_sum_exp(own, group);
    };
  }
  const at::Tensor input = gather_rows(hidden, group, "head.input");
  const ops::HeadLoss loss =
      ops::head_loss(input.detach(), context.weight(table_.weight()), labels, options);
  return {.name = name, .sum = loss.sum, .root = input, .root_gradient = loss.hidden_grad};
}

}  // namespace lockstep
