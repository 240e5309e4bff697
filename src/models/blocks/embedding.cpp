#include "models/blocks/embedding.h"

#include <ATen/ATen.h>

#include "models/blocks/projection.h"
#include "models/blocks/residual.h"
#include "ops/autograd.h"
#include "ops/linear.h"
#include "parallel/collectives.h"

namespace lockstep {
namespace {

at::Tensor without_gradient_for(const at::Tensor& x, const at::Tensor& is_excluded) {
  return ops::differentiable(
      x, [&] { return x.detach(); },
      [is_excluded](const at::Tensor& gradient) {
        return gradient.masked_fill(is_excluded.unsqueeze(1), 0);
      });
}

}  // namespace

TokenTable::TokenTable(const Site& site)
    : rows_{"tokens of the vocabulary", site.model.vocabulary, 1, Deal::uneven},
      padding_token_(site.model.padding_token),
      weight_(site.scope.declare(row_split_matrix(site, {rows_}, site.model.width))) {}

TokenTable TokenTable::shared_with(const Site& site) const {
  site.scope.share(weight_);
  return *this;
}

int64_t TokenTable::first_row(const Group& tensor) const {
  return rows_.granules_of(tensor.size(), tensor.rank()).begin;
}

at::Tensor TokenTable::look_up(const at::Tensor& ids, const ForwardContext& context) const {
  Group& group = context.along(Axis::tensor);
  at::Tensor rows =
      ops::embedding(context.on_device(ids), context.weight(weight_), first_row(group));
  if (padding_token_) rows = without_gradient_for(rows, context.on_device(ids == *padding_token_));
  return scatter_sum(rows, group, "embedding");
}

Embedding::Embedding(const Site& site)
    : table_(site), dropout_(site.model.hidden_dropout), hyper_(site.model.hyper) {}

void Embedding::forward(int /*segment*/, Flow& flow, const ForwardContext& context) const {
  const at::Tensor rows = table_.look_up(context.batch().ids(Tokens::context), context);
  const ops::Dropout dropout = context.dropout(dropout_, "embedding.dropout", Tokens::local);
  flow.bundle[kHidden] = open_streams(ops::dropout(rows, dropout), hyper_);
}

}  // namespace lockstep
