# Programs that `./run bench` builds when it needs them.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})

add_executable(lockstep_transport_bench transport.cpp)
lockstep_use(lockstep_transport_bench torch)
target_link_libraries(lockstep_transport_bench PRIVATE lockstep_stream)

add_executable(lockstep_fma_peak fma_peak.cpp)
# On Intel processors clang would otherwise split each 512-bit vector in two, and halve the peak.
target_compile_options(lockstep_fma_peak PRIVATE -march=native -mprefer-vector-width=512)
target_link_libraries(lockstep_fma_peak PRIVATE OpenMP::OpenMP_CXX)
