#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <string_view>

#include "ops/attention.h"
#include "ops/dropout.h"
#include "ops/weight.h"

namespace lockstep::ops {

/// In an expected shape: an axis of any size.
constexpr int64_t kAny = -1;

/// Checks one operation's arguments, which kernels then trust. Each check throws an Error that
/// names the operation, the argument, and what was expected and found.
class Arguments {
 public:
  /// All tensors must be on the device of `first`.
  Arguments(std::string_view operation, const at::Tensor& first);

  void tensor(std::string_view name, const at::Tensor& given, at::ScalarType dtype,
              at::IntArrayRef shape) const;
  /// A tensor in fp32 or bf16.
  void activation(std::string_view name, const at::Tensor& given, at::IntArrayRef shape) const;
  void contiguous(std::string_view name, const at::Tensor& given, at::ScalarType dtype,
                  at::IntArrayRef shape) const;
  void weight(std::string_view name, const Weight& given, at::ScalarType dtype,
              at::IntArrayRef shape) const;
  /// int64 values in [0, end). Only those on the host are read.
  void indices(std::string_view name, const at::Tensor& given, at::IntArrayRef shape,
               int64_t end) const;
  /// The heads of q [queries, heads, …] share those of k [keys, kv heads, …] equally.
  void shared_heads(const at::Tensor& q, const at::Tensor& k) const;

  /// One range for each query, among so many keys.
  void ranges(const KeyRanges* given, int64_t queries, int64_t keys) const;
  /// Returns the settings with their keys contiguous and on the device.
  Dropout dropout(const Dropout& given, int64_t tokens) const;

 private:
  std::string_view operation_;
  c10::Device device_;
};

/// x without its history, copied only if its last axis is not dense.
at::Tensor with_dense_rows(const at::Tensor& x);

/// x [a, b, width] as [b, a, width], without its history. Always a copy, so that keeping it keeps
/// no wider rows alive.
at::Tensor with_axes_swapped(const at::Tensor& x, at::ScalarType dtype);

/// A new uninitialised fp32 tensor on the device of `like`.
at::Tensor empty_fp32(at::IntArrayRef shape, const at::Tensor& like);

}  // namespace lockstep::ops
