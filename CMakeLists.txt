cmake_minimum_required(VERSION 3.29)
project(lockstep VERSION 0.1.0 LANGUAGES CXX)

option(LOCKSTEP_TESTS "Build the tests" ON)
option(LOCKSTEP_ARROW "Read Parquet files, through libarrow" ON)
set(LOCKSTEP_PYTHON python3 CACHE STRING "The Python that has Hugging Face's packages")

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)

# LibTorch warns that it finds no separate kineto library; its profiler is built in.
block(SCOPE_FOR VARIABLES)
  set(CMAKE_MESSAGE_LOG_LEVEL ERROR)
  find_package(Torch REQUIRED)
endblock()
find_package(CLI11 REQUIRED)
find_package(fmt REQUIRED)
find_package(hwy REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(OpenMP REQUIRED)
find_package(Threads REQUIRED)
find_package(yaml-cpp REQUIRED)
find_library(XXHASH_LIBRARY xxhash REQUIRED)

include(cmake/modules.cmake)
add_subdirectory(src)

if(LOCKSTEP_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
