#include "parallel/exchange.h"

#include <ATen/ATen.h>

#include <numeric>
#include <utility>

namespace lockstep {

Exchange Exchange::reversed(std::string new_label) const {
  return {group, received_rows, sent_rows, std::move(new_label)};
}

Handle Exchange::start(at::Tensor& rows) const {
  if (group->size() == 1) return {};
  const at::Tensor sent = rows.contiguous();
  const int64_t count = std::reduce(received_rows.begin(), received_rows.end());
  rows = at::empty({count, sent.size(1)}, sent.options());
  return group->all_to_all(rows, sent, received_rows, sent_rows, label);
}

}  // namespace lockstep
