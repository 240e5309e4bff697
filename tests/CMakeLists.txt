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
