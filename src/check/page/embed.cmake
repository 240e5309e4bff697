# The library carries the style and the script of the page that `check --html` writes.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS
  ${CMAKE_CURRENT_LIST_DIR}/page.css ${CMAKE_CURRENT_LIST_DIR}/page.js)
file(READ ${CMAKE_CURRENT_LIST_DIR}/page.css page_style)
file(READ ${CMAKE_CURRENT_LIST_DIR}/page.js page_script)
configure_file(${CMAKE_CURRENT_LIST_DIR}/page_sources.h.in generated/page_sources.h @ONLY)
target_include_directories(lockstep_check PRIVATE ${CMAKE_CURRENT_BINARY_DIR}/generated)
