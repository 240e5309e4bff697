# One library a folder, lowest first. A folder uses only folders above it in this list.
lockstep_module(base plain LINKS ${XXHASH_LIBRARY})

lockstep_module(recipe plain USES base LINKS yaml-cpp::yaml-cpp)

lockstep_module(plan plain USES recipe)

lockstep_module(mlperf plain USES recipe)

lockstep_module(dialects plain USES plan mlperf)

lockstep_module(formats torch USES plan)
include(formats/dependencies.cmake)

lockstep_module(comm torch USES plan)
set_source_files_properties(comm/backends.cpp PROPERTIES
  COMPILE_OPTIONS -idirafter${CMAKE_CURRENT_SOURCE_DIR}/comm/stubs)

lockstep_module(ops torch USES plan LINKS hwy::hwy)

# Highway includes each kernel file again for every instruction set, so they compile alone.
file(GLOB kernels CONFIGURE_DEPENDS ops/cpu/*.cpp)
set_source_files_properties(${kernels} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

# Alone, so that only it reads CUDA's headers, and a test can link another in its place.
set_source_files_properties(ops/cuda/generation.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

lockstep_module(parallel torch USES comm ops)

lockstep_module(data torch USES formats)

lockstep_module(optim torch USES parallel)

lockstep_module(weights torch USES parallel formats)

lockstep_module(stream torch USES plan)
include(stream/dependencies.cmake)

lockstep_module(models torch USES weights data)

lockstep_module(engine torch USES models optim mlperf)

lockstep_module(infer torch USES models stream)

lockstep_module(tasks torch USES engine infer dialects)

lockstep_module(check torch USES tasks)
include(check/page/embed.cmake)

lockstep_module(convert torch USES tasks)

lockstep_module(launch torch USES check)

lockstep_module(cli torch USES check convert launch LINKS $<BUILD_LOCAL_INTERFACE:CLI11::CLI11>)

add_library(lockstep INTERFACE)
add_library(lockstep::lockstep ALIAS lockstep)
target_link_libraries(lockstep INTERFACE lockstep_check lockstep_convert lockstep_launch)

# The whole program, main() included, for projects that add tasks to it.
add_library(lockstep_main STATIC cli/main.cpp)
add_library(lockstep::main ALIAS lockstep_main)
lockstep_use(lockstep_main torch)
target_link_libraries(lockstep_main PUBLIC lockstep_cli PRIVATE $<BUILD_LOCAL_INTERFACE:CLI11::CLI11>)
target_compile_definitions(lockstep_main PRIVATE LOCKSTEP_VERSION="${PROJECT_VERSION}")

add_executable(lockstep_binary $<TARGET_OBJECTS:lockstep_main>)
target_link_libraries(lockstep_binary PRIVATE lockstep_cli)
set_target_properties(lockstep_binary PROPERTIES
  OUTPUT_NAME lockstep
  RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
