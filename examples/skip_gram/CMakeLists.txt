cmake_minimum_required(VERSION 3.29)
project(skip_gram LANGUAGES CXX)

set(CMAKE_CXX_SCAN_FOR_MODULES OFF)

find_package(lockstep 0.1 REQUIRED)

add_executable(skip_gram skip_gram.cpp)
target_link_libraries(skip_gram PRIVATE lockstep::main)
