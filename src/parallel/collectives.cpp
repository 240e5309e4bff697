#include "parallel/collectives.h"

#include <ATen/ATen.h>

#include <vector>

#include "ops/autograd.h"

namespace lockstep {
namespace {

using Collective = at::Tensor (*)(const at::Tensor&, Group&, const std::string&);

at::Tensor empty_with_rows(const at::Tensor& like, int64_t rows) {
  std::vector<int64_t> shape = like.sizes().vec();
  shape.front() = rows;
  return at::empty(shape, like.options());
}

at::Tensor all_gather(const at::Tensor& x, Group& group, const std::string& label) {
  const at::Tensor whole = empty_with_rows(x, x.size(0) * group.size());
  group.all_gather(whole, x.contiguous(), label).wait();
  return whole;
}

at::Tensor reduce_scatter(const at::Tensor& x, Group& group, const std::string& label) {
  const at::Tensor addend = x.to(at::kFloat).contiguous();
  const at::Tensor part = empty_with_rows(addend, x.size(0) / group.size());
  group.reduce_scatter(part, addend, label).wait();
  return part.to(x.scalar_type());
}

at::Tensor all_reduce(const at::Tensor& x, Group& group, const std::string& label) {
  const at::Tensor sum = at::empty(x.sizes(), x.options().dtype(at::kFloat)).copy_(x);
  group.all_reduce(sum, Reduction::sum, label).wait();
  return sum.to(x.scalar_type());
}

at::Tensor all_to_all(const at::Tensor& x, Group& group, const std::string& label) {
  const at::Tensor swapped = at::empty(x.sizes(), x.options());
  const std::vector<int64_t> one_block_each(group.size(), 1);
  group.all_to_all(swapped, x.contiguous(), one_block_each, one_block_each, label).wait();
  return swapped;
}

at::Tensor with_gradient(Collective forward, Collective backward, const at::Tensor& x, Group& group,
                         const std::string& label) {
  if (group.size() == 1) return x;
  return ops::differentiable(
      x, [&] { return forward(x, group, label); },
      [backward, &group, label = label + " gradient"](const at::Tensor& gradient) {
        return backward(gradient, group, label);
      });
}

}  // namespace

at::Tensor gather_rows(const at::Tensor& x, Group& group, const std::string& label) {
  return with_gradient(all_gather, reduce_scatter, x, group, label);
}

at::Tensor scatter_sum(const at::Tensor& x, Group& group, const std::string& label) {
  return with_gradient(reduce_scatter, all_gather, x, group, label);
}

at::Tensor sum_over(const at::Tensor& x, Group& group, const std::string& label) {
  return with_gradient(all_reduce, all_reduce, x, group, label);
}

at::Tensor swap_blocks(const at::Tensor& x, Group& group, const std::string& label) {
  return with_gradient(all_to_all, all_to_all, x, group, label);
}

}  // namespace lockstep
