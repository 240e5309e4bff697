# The component `runtime` is the program with its recipes and manual, and is what a package holds.
# `development` is what find_package(lockstep) needs.

include(CMakePackageConfigHelpers)

# The libraries that a package's `setup` fetches come first, and then those of the build.
set_target_properties(lockstep_binary PROPERTIES
  INSTALL_RPATH "$ORIGIN/../lib/lockstep/env/lib"
  INSTALL_RPATH_USE_LINK_PATH ON)
install(TARGETS lockstep_binary DESTINATION bin COMPONENT runtime)
install(DIRECTORY docs examples recipes DESTINATION share/lockstep COMPONENT runtime)
install(FILES LICENSE README.md DESTINATION share/lockstep COMPONENT runtime)

get_property(parts GLOBAL PROPERTY LOCKSTEP_MODULES)
list(APPEND parts plain torch main)
if(TARGET lockstep_typed_pointers)
  list(APPEND parts typed_pointers)
endif()
foreach(part IN LISTS parts)
  set_target_properties(lockstep_${part} PROPERTIES EXPORT_NAME ${part})
endforeach()
list(TRANSFORM parts PREPEND lockstep_)
target_compile_features(lockstep_plain INTERFACE cxx_std_20)

install(TARGETS lockstep ${parts} EXPORT lockstep
  ARCHIVE DESTINATION lib/lockstep COMPONENT development
  INCLUDES DESTINATION include/lockstep)
install(DIRECTORY src/ DESTINATION include/lockstep COMPONENT development
  FILES_MATCHING PATTERN *.h PATTERN stubs EXCLUDE)
install(EXPORT lockstep NAMESPACE lockstep:: FILE lockstepTargets.cmake
  DESTINATION lib/cmake/lockstep COMPONENT development)

configure_file(cmake/lockstepConfig.cmake.in lockstepConfig.cmake @ONLY)
write_basic_package_version_file(lockstepConfigVersion.cmake COMPATIBILITY SameMinorVersion)
install(FILES ${PROJECT_BINARY_DIR}/lockstepConfig.cmake ${PROJECT_BINARY_DIR}/lockstepConfigVersion.cmake
  cmake/torch.cmake DESTINATION lib/cmake/lockstep COMPONENT development)
