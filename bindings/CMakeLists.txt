find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module NumPy)
execute_process(COMMAND ${Python_EXECUTABLE} -m nanobind --cmake_dir
  OUTPUT_VARIABLE nanobind_ROOT OUTPUT_STRIP_TRAILING_WHITESPACE)
find_package(nanobind CONFIG REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS *.cc)
nanobind_add_module(_native NB_DOMAIN headrace NB_SUPPRESS_WARNINGS NOMINSIZE NOSTRIP ${sources})
headrace_group_by_folder(_native)
# It must be the first to include NumPy's header.
set_source_files_properties(numpy.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
target_include_directories(_native PRIVATE ${PROJECT_SOURCE_DIR})
target_link_libraries(_native PRIVATE headrace Python::NumPy)
# Only the entry point is exported, so nothing can clash with another framework's libraries.
target_link_options(_native PRIVATE -Wl,--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)
install(TARGETS _native LIBRARY DESTINATION headrace)
