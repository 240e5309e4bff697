find_package(GTest REQUIRED)

# tests/NAME/*.cpp becomes the program NAME_test, which tests src/NAME.
get_property(modules GLOBAL PROPERTY LOCKSTEP_MODULES)
foreach(name IN LISTS modules)
  file(GLOB sources CONFIGURE_DEPENDS ${name}/*.cpp)
  if(NOT sources)
    continue()
  endif()
  get_target_property(kind lockstep_${name} LOCKSTEP_KIND)
  add_executable(${name}_test ${sources})
  lockstep_use(${name}_test ${kind})
  target_include_directories(${name}_test PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
  target_link_libraries(${name}_test PRIVATE lockstep_${name} GTest::gmock_main)
  add_test(NAME ${name} COMMAND ${name}_test --gtest_brief=1 WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
endforeach()

# Lets the tests against PyTorch see gradients, and use thread ranks.
add_executable(lockstep_probe support/probe.cpp)
lockstep_use(lockstep_probe torch)
target_link_libraries(lockstep_probe PRIVATE lockstep_check)
