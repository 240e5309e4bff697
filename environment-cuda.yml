name: lockstep-cuda
channels:
  - conda-forge
  - nodefaults
dependencies:
  # Libraries
  - libtorch=2.10.0=cuda129_mkl*
  - cli11=2.7
  - fmt=12.1
  - libarchive=3.8
  - libarrow=24.0
  - libcurl=8
  - libhwy=1.4
  - libparquet=24.0
  - nccl=2
  - nlohmann_json=3.12
  - openssl=3
  - ucx=1.22
  - xxhash=0.8
  - yaml-cpp=0.8
  - zlib=1.3
  # Lockstep has no CUDA source, but LibTorch's CMake package and headers ask for the toolkit
  - cuda-version=12.9
  - cuda-cudart-dev
  - cuda-nvcc-impl
  - cuda-nvrtc-dev
  - cuda-nvtx-dev
  - libcublas-dev
  - libcusolver-dev
  - libcusparse-dev
  # Tokenizers, chat templates and the Hub
  - python=3.12
  - jinja2=3.1
  - transformers=5.17
  # Build; gxx supplies the standard library, and nvcc 12.9 accepts no newer one
  - ccache=4
  - clangxx=22.1
  - cmake=4.4
  - gxx=14
  - mold=2.40
  - ninja=1.13
  # Tests. No build of PyTorch for CUDA goes with these pins: see bench/requirements-cuda.txt
  - gtest=1.18
  - pytest=9
