#include "ops/arguments.h"

#include <ATen/ATen.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <span>
#include <string>
#include <vector>

#include "base/error.h"
#include "ops/upload.h"

namespace lockstep::ops {
namespace {

std::string describe(at::ScalarType dtype, at::IntArrayRef shape, c10::Device device) {
  std::vector<std::string> sizes;
  for (const int64_t size : shape) sizes.push_back(size == kAny ? "any" : std::to_string(size));
  return fmt::format("{} [{}] on {}", c10::toString(dtype), fmt::join(sizes, ", "), device.str());
}

std::string describe(const at::Tensor& tensor) {
  if (!tensor.defined()) return "undefined";
  return describe(tensor.scalar_type(), tensor.sizes(), tensor.device());
}

bool has_shape(const at::Tensor& tensor, at::IntArrayRef shape) {
  return std::ranges::equal(tensor.sizes(), shape, [](int64_t size, int64_t expected) {
    return expected == kAny || size == expected;
  });
}

}  // namespace

Arguments::Arguments(std::string_view operation, const at::Tensor& first)
    : operation_(operation), device_(first.defined() ? first.device() : at::kCPU) {}

void Arguments::tensor(std::string_view name, const at::Tensor& given, at::ScalarType dtype,
                       at::IntArrayRef shape) const {
  if (given.defined() && given.scalar_type() == dtype && given.device() == device_ &&
      has_shape(given, shape)) {
    return;
  }
  throw Error("{}: {} must be {}, but is {}", operation_, name, describe(dtype, shape, device_),
              describe(given));
}

void Arguments::activation(std::string_view name, const at::Tensor& given,
                           at::IntArrayRef shape) const {
  if (!given.defined() || (given.dtype() != at::kFloat && given.dtype() != at::kBFloat16)) {
    throw Error("{}: {} must be Float or BFloat16, but is {}", operation_, name, describe(given));
  }
  tensor(name, given, given.scalar_type(), shape);
}

void Arguments::contiguous(std::string_view name, const at::Tensor& given, at::ScalarType dtype,
                           at::IntArrayRef shape) const {
  tensor(name, given, dtype, shape);
  if (!given.is_contiguous()) {
    throw Error("{}: {} must be contiguous, but has strides {}", operation_, name,
                given.strides().vec());
  }
}

void Arguments::weight(std::string_view name, const Weight& given, at::ScalarType dtype,
                       at::IntArrayRef shape) const {
  contiguous(name, given.value, dtype, shape);
  if (given.grad.defined()) {
    contiguous(fmt::format("{}.grad", name), given.grad, at::kFloat, given.value.sizes());
  }
}

void Arguments::indices(std::string_view name, const at::Tensor& given, at::IntArrayRef shape,
                        int64_t end) const {
  tensor(name, given, at::kLong, shape);
  if (!given.is_cpu()) return;
  const at::Tensor dense = given.contiguous();
  for (const int64_t index : std::span(dense.const_data_ptr<int64_t>(), dense.numel())) {
    if (index < 0 || index >= end) {
      throw Error("{}: {} holds {}, which is outside [0, {})", operation_, name, index, end);
    }
  }
}

void Arguments::shared_heads(const at::Tensor& q, const at::Tensor& k) const {
  if (k.size(1) == 0 || q.size(1) % k.size(1) != 0) {
    throw Error("{}: {} query heads cannot share {} key/value heads", operation_, q.size(1),
                k.size(1));
  }
}

void Arguments::ranges(const KeyRanges* given, int64_t queries, int64_t keys) const {
  if (given == nullptr || std::ssize(given->begin) != queries ||
      std::ssize(given->end) != queries) {
    throw Error("{}: the mask must have a range for each of the {} queries", operation_, queries);
  }
  for (int64_t query = 0; query < queries; ++query) {
    const int64_t begin = given->begin[query];
    const int64_t end = given->end[query];
    if (begin < end && (begin < 0 || end > keys)) {
      throw Error("{}: query {} sees keys [{}, {}), but there are {}", operation_, query, begin,
                  end, keys);
    }
  }
}

Dropout Arguments::dropout(const Dropout& given, int64_t tokens) const {
  if (given.rate == 0) return {};
  if (given.rate < 0 || given.rate >= 1 || std::isnan(given.rate)) {
    throw Error("{}: the dropout rate must be in [0, 1), but is {}", operation_, given.rate);
  }
  Dropout ready = given;
  if (ready.token_keys.defined()) ready.token_keys = upload(ready.token_keys, device_).contiguous();
  tensor("token_keys", ready.token_keys, at::kLong, {tokens});
  return ready;
}

at::Tensor with_dense_rows(const at::Tensor& x) {
  return x.stride(-1) == 1 ? x.detach() : x.detach().contiguous();
}

at::Tensor with_axes_swapped(const at::Tensor& x, at::ScalarType dtype) {
  return at::empty({x.size(1), x.size(0), x.size(2)}, x.options().dtype(dtype))
      .copy_(x.detach().transpose(0, 1));
}

at::Tensor empty_fp32(at::IntArrayRef shape, const at::Tensor& like) {
  return at::empty(shape, like.options().dtype(at::kFloat));
}

}  // namespace lockstep::ops
