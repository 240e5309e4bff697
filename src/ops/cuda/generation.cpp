#ifdef LOCKSTEP_CUDA
#include <ATen/cuda/CUDAContextLight.h>
#endif

#include "ops/cuda/fused.h"

namespace lockstep::ops::cuda {

int generation([[maybe_unused]] const at::Tensor& tensor) {
#ifdef LOCKSTEP_CUDA
  if (tensor.is_cuda()) return at::cuda::getDeviceProperties(tensor.device().index())->major;
#endif
  return 0;
}

}  // namespace lockstep::ops::cuda
