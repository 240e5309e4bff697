# The library carries the Python helper's source, so that it works without the checkout.
set(python_helper ${PROJECT_SOURCE_DIR}/python/lockstep_hugging_face.py)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${python_helper})
file(READ ${python_helper} python_helper_source)
configure_file(formats/python_helper_source.h.in generated/python_helper_source.h @ONLY)
target_include_directories(lockstep_formats PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/generated)

find_package(ZLIB REQUIRED)
target_link_libraries(lockstep_formats PRIVATE ZLIB::ZLIB)

if(LOCKSTEP_ARROW)
  find_package(Parquet REQUIRED)
  target_link_libraries(lockstep_formats PRIVATE Parquet::parquet_shared)
  set_property(SOURCE formats/parquet_rows.cpp APPEND PROPERTY COMPILE_DEFINITIONS LOCKSTEP_ARROW)
endif()
