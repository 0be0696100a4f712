find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(LIBRARIES IMPORTED_TARGET
  libbrotlidec libbrotlienc libhwy libhwy-contrib libisal libjpeg libpng liburing libwebp libwebpdemux libxxhash
  libutf8proc libzstd simdjson zlib)
find_library(HIGHWAYHASH highwayhash)
find_library(SNAPPY snappy)
if(NOT LIBRARIES_FOUND OR NOT HIGHWAYHASH OR NOT SNAPPY)
  file(STRINGS ${PROJECT_SOURCE_DIR}/packages.txt packages REGEX "^[a-z]")
  list(JOIN packages " " packages)
  message(FATAL_ERROR "Libraries are missing. On Debian or Ubuntu: sudo apt-get install ${packages}")
endif()

file(GLOB_RECURSE sources CONFIGURE_DEPENDS headrace/*.cc)
add_library(headrace_archive STATIC ${sources})
headrace_group_by_folder(headrace_archive)
target_compile_features(headrace_archive PUBLIC cxx_std_20)
target_include_directories(headrace_archive PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(headrace_archive
  PUBLIC Threads::Threads
  PRIVATE PkgConfig::LIBRARIES ${HIGHWAYHASH} ${SNAPPY})

# Operators register themselves, so the linker must keep files that nothing refers to.
add_library(headrace INTERFACE)
add_library(headrace::headrace ALIAS headrace)
target_link_libraries(headrace INTERFACE $<LINK_LIBRARY:WHOLE_ARCHIVE,headrace_archive>)
