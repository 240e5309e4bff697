# Defines the target `torch`, and Torch_VERSION. An installed Lockstep's package includes this too.

if(LOCKSTEP_CPU_TORCH)
  # The CMake package of a PyTorch with CUDA demands the CUDA toolkit, even for work on the CPU.
  if(NOT EXISTS "${LOCKSTEP_CPU_TORCH}/lib/libtorch_cpu.so")
    message(FATAL_ERROR "${LOCKSTEP_CPU_TORCH} has no lib/libtorch_cpu.so; set LOCKSTEP_CPU_TORCH to "
      "what this prints: python -c 'import torch; print(torch.__path__[0])'")
  endif()
  block(PROPAGATE Torch_VERSION)
    include("${LOCKSTEP_CPU_TORCH}/share/cmake/Torch/TorchConfigVersion.cmake")
    set(Torch_VERSION ${PACKAGE_VERSION})
  endblock()
  add_library(torch INTERFACE IMPORTED)
  target_include_directories(torch INTERFACE "${LOCKSTEP_CPU_TORCH}/include")
  target_compile_definitions(torch INTERFACE USE_DISTRIBUTED USE_C10D_GLOO)
  target_link_libraries(torch INTERFACE
    "${LOCKSTEP_CPU_TORCH}/lib/libtorch_cpu.so" "${LOCKSTEP_CPU_TORCH}/lib/libc10.so")
  set(TORCH_INSTALL_PREFIX "${LOCKSTEP_CPU_TORCH}")
else()
  # LibTorch warns that it finds no separate kineto library; its profiler is built in.
  block(SCOPE_FOR VARIABLES PROPAGATE Torch_VERSION TORCH_INSTALL_PREFIX)
    set(CMAKE_MESSAGE_LOG_LEVEL ERROR)
    find_package(Torch REQUIRED HINTS "${lockstep_torch_hint}")
  endblock()
endif()

# Conda's clang searches its own environment before any system folder, and would pair a Python
# package's libraries with the headers of the LibTorch that it finds there. So the package's headers
# come first, but not its copies of other libraries', such as fmt's.
if(EXISTS "${TORCH_INSTALL_PREFIX}/__init__.py" AND CMAKE_CXX_COMPILER_ID STREQUAL "Clang")
  block()
    set(links "${PROJECT_BINARY_DIR}/torch_include")
    file(MAKE_DIRECTORY "${links}")
    set_property(TARGET torch APPEND PROPERTY INTERFACE_COMPILE_OPTIONS "-I${links}")
    foreach(folder ATen c10 caffe2 torch)
      file(CREATE_LINK "${TORCH_INSTALL_PREFIX}/include/${folder}" "${links}/${folder}" SYMBOLIC)
      set_property(TARGET torch APPEND PROPERTY INTERFACE_COMPILE_OPTIONS --system-header-prefix=${folder}/)
    endforeach()
  endblock()
endif()
