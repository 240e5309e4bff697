target_link_libraries(lockstep_stream PRIVATE lockstep_comm)

# xxHash chooses its vector code at compile time, so the copy is built for each instruction set.
file(GLOB stream_kernels CONFIGURE_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/kernels/*.cpp)
set_source_files_properties(${stream_kernels} PROPERTIES
  SKIP_UNITY_BUILD_INCLUSION ON
  SKIP_PRECOMPILE_HEADERS ON)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set_source_files_properties(stream/kernels/avx2.cpp PROPERTIES COMPILE_OPTIONS -mavx2)
  set_source_files_properties(stream/kernels/avx512.cpp PROPERTIES COMPILE_OPTIONS -mavx512f)
endif()

get_target_property(stream_sources lockstep_stream SOURCES)
if(LOCKSTEP_UCX)
  find_package(ucx 1.14 CONFIG)
  if(NOT ucx_FOUND)
    message(FATAL_ERROR "UCX 1.14 or later is missing; install it, or pass -DLOCKSTEP_UCX=OFF")
  endif()
  # It is loaded when it is needed, and not linked; ucx/library.h says why.
  get_target_property(ucp_library ucx::ucp IMPORTED_LOCATION)
  get_target_property(ucp_headers ucx::ucp INTERFACE_INCLUDE_DIRECTORIES)
  target_include_directories(lockstep_stream SYSTEM PRIVATE ${ucp_headers})
  target_compile_definitions(lockstep_stream PRIVATE LOCKSTEP_UCP_LIBRARY="${ucp_library}")
  target_link_libraries(lockstep_stream PRIVATE ${CMAKE_DL_LIBS})
  list(FILTER stream_sources EXCLUDE REGEX "/stream/no_transport\\.cpp$")
else()
  list(FILTER stream_sources EXCLUDE REGEX "/stream/ucx/[^/]*$")
endif()
set_property(TARGET lockstep_stream PROPERTY SOURCES ${stream_sources})
