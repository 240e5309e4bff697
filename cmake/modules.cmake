# Targets compile with the same flags, so that they can share two precompiled headers: `plain` for
# the folders that must not use LibTorch, and `torch` for the rest.

add_compile_options(-Wall -Wextra -Wshadow -Wno-missing-field-initializers)
if(CMAKE_CXX_COMPILER_ID STREQUAL "Clang")
  # A timestamp in a precompiled header would defeat ccache.
  add_compile_options("SHELL:-Xclang -fno-pch-timestamp")
endif()

add_library(lockstep_plain INTERFACE)
target_include_directories(lockstep_plain INTERFACE $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/src>)
target_link_libraries(lockstep_plain INTERFACE fmt::fmt nlohmann_json::nlohmann_json Threads::Threads)

# at::parallel_for is inline: without OpenMP it would run on one thread.
add_library(lockstep_torch INTERFACE)
target_link_libraries(lockstep_torch INTERFACE lockstep_plain torch OpenMP::OpenMP_CXX)
if(TARGET torch_cuda)
  target_compile_definitions(lockstep_torch INTERFACE LOCKSTEP_CUDA)
endif()
if(Torch_VERSION VERSION_LESS 2.11 AND CMAKE_CXX_COMPILER_ID STREQUAL "Clang")
  add_library(lockstep_typed_pointers STATIC ${CMAKE_CURRENT_LIST_DIR}/typed_pointers.cpp)
  target_link_libraries(lockstep_typed_pointers PRIVATE torch)
  target_link_libraries(lockstep_torch INTERFACE lockstep_typed_pointers)
endif()

set(plain_headers ${PROJECT_SOURCE_DIR}/cmake/precompiled.h)
set(torch_headers ${plain_headers} <ATen/ATen.h>)

# Precompiles the remaining arguments for the targets that link lockstep_KIND.
function(lockstep_precompile kind)
  file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/${kind}_headers.cpp CONTENT "")
  add_library(lockstep_${kind}_headers OBJECT ${PROJECT_BINARY_DIR}/${kind}_headers.cpp)
  target_link_libraries(lockstep_${kind}_headers PRIVATE lockstep_${kind})
  target_precompile_headers(lockstep_${kind}_headers PRIVATE ${ARGN})
endfunction()

lockstep_precompile(plain ${plain_headers})
lockstep_precompile(torch ${torch_headers})

# Gives TARGET the flags, libraries and precompiled header of KIND.
function(lockstep_use target kind)
  target_link_libraries(${target} PUBLIC lockstep_${kind})
  target_precompile_headers(${target} REUSE_FROM lockstep_${kind}_headers)
endfunction()

# Makes the library lockstep_NAME from src/NAME, linked to the folders and libraries it uses.
function(lockstep_module name kind)
  cmake_parse_arguments(PARSE_ARGV 2 arg "" "" "USES;LINKS")
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/${name}/*.cpp)
  list(FILTER sources EXCLUDE REGEX "/main\\.cpp$")
  add_library(lockstep_${name} STATIC ${sources})
  lockstep_use(lockstep_${name} ${kind})
  list(TRANSFORM arg_USES PREPEND lockstep_)
  target_link_libraries(lockstep_${name} PUBLIC ${arg_USES} PRIVATE ${arg_LINKS})
  set_property(GLOBAL APPEND PROPERTY LOCKSTEP_MODULES ${name})
endfunction()
