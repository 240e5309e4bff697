# The library carries the Python helper's source, so that it works without the checkout.
set(python_helper ${PROJECT_SOURCE_DIR}/python/lockstep_hugging_face.py)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${python_helper})
file(READ ${python_helper} python_helper_source)
configure_file(formats/python_helper_source.h.in generated/python_helper_source.h @ONLY)
target_include_directories(lockstep_formats PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/generated)

find_package(OpenSSL REQUIRED COMPONENTS Crypto)
find_package(ZLIB REQUIRED)
target_link_libraries(lockstep_formats PRIVATE OpenSSL::Crypto ZLIB::ZLIB)

if(LOCKSTEP_ARROW)
  find_package(Parquet REQUIRED)
  target_link_libraries(lockstep_formats PRIVATE Parquet::parquet_shared)
  set_property(SOURCE formats/arrow_rows.cpp formats/parquet_rows.cpp
    APPEND PROPERTY COMPILE_DEFINITIONS LOCKSTEP_ARROW)
endif()

if(LOCKSTEP_ARCHIVE)
  find_package(LibArchive REQUIRED)
  target_link_libraries(lockstep_formats PRIVATE LibArchive::LibArchive)
  set_property(SOURCE formats/tar.cpp APPEND PROPERTY COMPILE_DEFINITIONS LOCKSTEP_ARCHIVE)
endif()

if(LOCKSTEP_CURL)
  find_package(CURL REQUIRED)
  target_link_libraries(lockstep_formats PRIVATE CURL::libcurl)
  set_property(SOURCE formats/http.cpp APPEND PROPERTY COMPILE_DEFINITIONS LOCKSTEP_CURL)
endif()
