# Lockstep has no CUDA source, but LibTorch's CMake package enables the language. Left to itself it
# would take any toolkit on the machine, and pair nvcc with a clang that nvcc refuses.

set(CUDAToolkit_ROOT $ENV{LOCKSTEP_ENV}/targets/${CMAKE_HOST_SYSTEM_PROCESSOR}-linux)
set(CMAKE_CUDA_COMPILER $ENV{LOCKSTEP_ENV}/bin/nvcc)
set(CMAKE_CUDA_HOST_COMPILER $ENV{LOCKSTEP_ENV}/bin/g++)
# Any value spares the search for a GPU, which a login node lacks.
set(TORCH_CUDA_ARCH_LIST 9.0)
enable_language(CUDA)
