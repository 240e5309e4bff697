#pragma once

#include <ATen/core/Tensor.h>

namespace lockstep::ops {

/// The tensor on `device`; itself if it is there. Unlike Tensor::to, this does not make the host
/// wait for a GPU's queue to drain. The source may change or go as soon as it returns.
at::Tensor upload(const at::Tensor& host, c10::Device device);

/// `target.copy_(host)`, likewise.
void upload_into(const at::Tensor& target, const at::Tensor& host);

}  // namespace lockstep::ops
