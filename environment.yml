name: lockstep
channels:
  - conda-forge
  - nodefaults
dependencies:
  # Libraries
  - libtorch=2.13.0=cpu_mkl*
  - cli11=2.7
  - fmt=12.1
  - libarchive=3.8
  - libarrow=25.0
  - libcurl=8
  - libhwy=1.4
  - libparquet=25.0
  - nlohmann_json=3.12
  - openssl=3
  - ucx=1.22
  - xxhash=0.8
  - yaml-cpp=0.8
  - zlib=1.3
  # Tokenizers, chat templates and the Hub
  - python=3.12
  - jinja2=3.1
  - transformers=5.17
  # Build; gxx supplies the standard library, and clang-tools must match clang
  - ccache=4
  - clang-tools=22.1
  - clangxx=22.1
  - cmake=4.4
  - compiler-rt=22.1
  - gxx=15
  - mold=2.40
  - ninja=1.13
  # Tests and linters
  - gtest=1.18
  - mypy=1.20
  - pip
  - pyarrow=25.0
  - pytest=9
  - pytorch=2.13.0=cpu_mkl*
  - ruff=0.16
  - shellcheck=0.11
