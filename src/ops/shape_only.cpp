#include "ops/shape_only.h"

#include <ATen/ATen.h>
#include <ATen/record_function.h>

#include <utility>

namespace lockstep::ops {
namespace {

thread_local StandIn* current_stand_in = nullptr;

}  // namespace

StandIn::StandIn(c10::DeviceType device)
    : device_(device), outer_(std::exchange(current_stand_in, this)) {}

StandIn::~StandIn() { current_stand_in = outer_; }

bool is_for_cpu(const at::Tensor& tensor) {
  if (!tensor.is_meta()) return tensor.is_cpu();
  return current_stand_in != nullptr && current_stand_in->device_ == c10::kCPU;
}

void count_flops(const at::Tensor& tensor, double flops) {
  if (tensor.is_meta() && current_stand_in != nullptr) current_stand_in->flops_ += flops;
}

at::Tensor read_back(const at::Tensor& tensor) {
  RECORD_USER_SCOPE("read back");
  return tensor.is_meta() ? at::zeros(tensor.sizes(), tensor.dtype()) : tensor.cpu();
}

}  // namespace lockstep::ops
