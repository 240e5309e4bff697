find_package(GTest REQUIRED)

# Tests spend their time in the library, so optimising them would only slow the build.
add_library(lockstep_testing INTERFACE)
target_include_directories(lockstep_testing INTERFACE ${CMAKE_CURRENT_SOURCE_DIR})
target_compile_options(lockstep_testing INTERFACE -O0)
target_link_libraries(lockstep_testing INTERFACE lockstep_torch GTest::gmock)
lockstep_precompile(testing ${torch_headers} <gmock/gmock.h>)

# tests/NAME/*.cpp becomes the program NAME_test, which tests src/NAME.
get_property(modules GLOBAL PROPERTY LOCKSTEP_MODULES)
foreach(name IN LISTS modules)
  file(GLOB sources CONFIGURE_DEPENDS ${name}/*.cpp)
  if(NOT sources)
    continue()
  endif()
  add_executable(${name}_test ${sources})
  lockstep_use(${name}_test testing)
  target_link_libraries(${name}_test PRIVATE lockstep_${name} GTest::gmock_main)
  add_test(NAME ${name} COMMAND ${name}_test --gtest_brief=1 WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
endforeach()
# Plans and adapters are tested by comparing runs.
target_link_libraries(convert_test PRIVATE lockstep_check)

# Lets the tests against PyTorch see gradients, and use thread ranks.
add_executable(lockstep_probe support/probe.cpp)
lockstep_use(lockstep_probe testing)
target_link_libraries(lockstep_probe PRIVATE lockstep_check)

# The GPU tests skip where there is no GPU, so a CPU build also runs them on a simulated one.
file(GLOB sources CONFIGURE_DEPENDS gpu/*.cpp)
add_library(lockstep_gpu_tests OBJECT ${sources})
lockstep_use(lockstep_gpu_tests testing)
target_link_libraries(lockstep_gpu_tests PUBLIC lockstep_check GTest::gmock_main)
add_executable(gpu_test)
target_link_libraries(gpu_test PRIVATE lockstep_gpu_tests)
set(on_gpu "gpu (needs a GPU and ./run test --cuda)")
add_test(NAME ${on_gpu} COMMAND gpu_test --gtest_brief=1)
set_tests_properties(${on_gpu} PROPERTIES SKIP_REGULAR_EXPRESSION "SKIPPED")
if(NOT TARGET torch_cuda)
  file(GLOB sources CONFIGURE_DEPENDS gpu/on_cpu/*.cpp)
  add_executable(gpu_on_cpu_test ${sources} check/draws.cpp)
  lockstep_use(gpu_on_cpu_test testing)
  target_link_libraries(gpu_on_cpu_test PRIVATE lockstep_gpu_tests)
  add_test(NAME gpu_on_cpu COMMAND gpu_on_cpu_test --gtest_brief=1)
  set_tests_properties(gpu_on_cpu PROPERTIES
    FAIL_REGULAR_EXPRESSION "SKIPPED"
    ENVIRONMENT OMP_NUM_THREADS=1)
endif()

# Every build gives the parsers their kept inputs; one with sanitizers also makes a fuzzer of them.
add_library(lockstep_fuzz_targets OBJECT fuzz/targets.cpp)
lockstep_use(lockstep_fuzz_targets testing)
target_link_libraries(lockstep_fuzz_targets PUBLIC lockstep_formats lockstep_mlperf lockstep_stream)
add_executable(fuzz_test fuzz/inputs_test.cpp)
lockstep_use(fuzz_test testing)
target_link_libraries(fuzz_test PRIVATE lockstep_fuzz_targets GTest::gmock_main)
add_test(NAME fuzz COMMAND fuzz_test --gtest_brief=1 WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
add_library(lockstep_fuzz_entry OBJECT EXCLUDE_FROM_ALL fuzz/libfuzzer.cpp)
lockstep_use(lockstep_fuzz_entry testing)
if(LOCKSTEP_SANITIZE)
  # What -fsanitize=fuzzer-no-link adds, in a form that a precompiled header tolerates.
  foreach(name base recipe mlperf formats stream)
    target_compile_options(lockstep_${name} PRIVATE -fsanitize-coverage=inline-8bit-counters,pc-table,trace-cmp)
  endforeach()
  add_executable(lockstep_fuzz)
  target_link_libraries(lockstep_fuzz PRIVATE lockstep_fuzz_entry lockstep_fuzz_targets)
  target_link_options(lockstep_fuzz PRIVATE -fsanitize=fuzzer)
endif()

# A test builds the example against an installed Lockstep. This only tells clang-tidy its flags.
add_library(lockstep_example OBJECT EXCLUDE_FROM_ALL ../examples/skip_gram/skip_gram.cpp)
lockstep_use(lockstep_example torch)

# What a build without the optional libraries compiles in their place.
add_library(lockstep_without_options OBJECT
  ../src/formats/arrow_rows.cpp ../src/formats/http.cpp ../src/formats/parquet_rows.cpp
  ../src/formats/tar.cpp ../src/stream/no_transport.cpp)
lockstep_use(lockstep_without_options testing)
set_target_properties(lockstep_without_options PROPERTIES UNITY_BUILD OFF EXPORT_COMPILE_COMMANDS OFF)
