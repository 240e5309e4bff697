#pragma once

#include <ATen/core/Tensor.h>

namespace lockstep::ops {

/// While this exists, the constructing thread's shape-only tensors stand for tensors on `device`:
/// operations allocate the scratch that they would there, and count their work.
class StandIn {
 public:
  explicit StandIn(c10::DeviceType device);
  StandIn(const StandIn&) = delete;
  StandIn& operator=(const StandIn&) = delete;
  ~StandIn();

  /// Of matrix products and attention, so far.
  double flops() const { return flops_; }

 private:
  friend bool is_for_cpu(const at::Tensor& tensor);
  friend void count_flops(const at::Tensor& tensor, double flops);

  c10::DeviceType device_;
  StandIn* outer_;
  double flops_ = 0;
};

/// Whether the tensor is on the CPU, or stands for one that is.
bool is_for_cpu(const at::Tensor& tensor);

/// Adds to the thread's StandIn, if the tensor is shape-only.
void count_flops(const at::Tensor& tensor, double flops);

/// The tensor on the host. A shape-only one reads as zeros.
at::Tensor read_back(const at::Tensor& tensor);

}  // namespace lockstep::ops
