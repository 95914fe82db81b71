# The extension pixring._core. It keeps to the limited API, so a build serves newer Pythons too.

find_package(Python 3.11 COMPONENTS Interpreter Development.Module)
execute_process(
  COMMAND ${Python_EXECUTABLE} -c "import sysconfig; print(sysconfig.get_config_var('Py_GIL_DISABLED'))"
  OUTPUT_VARIABLE free_threaded OUTPUT_STRIP_TRAILING_WHITESPACE)
if(free_threaded STREQUAL "1")
  message(FATAL_ERROR "pixring needs a standard Python, and ${Python_EXECUTABLE} is free-threaded, "
                      "which cannot load an abi3 extension. Use python3.14 in place of "
                      "python3.14t, or with conda, install python-gil.")
endif()
if(NOT Python_FOUND)
  message(FATAL_ERROR "pixring's extension needs Python 3.11 or newer, with its headers. On Debian "
                      "or Ubuntu, run: sudo apt-get install python3-dev")
endif()

file(GLOB sources CONFIGURE_DEPENDS ext/*.c)
add_library(pixring_python MODULE ${sources})
target_compile_definitions(pixring_python PRIVATE Py_LIMITED_API=0x030B0000)
target_link_libraries(pixring_python PRIVATE pixring::static Python::Module)
# Export nothing but the module's entry point: other extensions bring their own zstd.
target_link_options(pixring_python PRIVATE LINKER:--exclude-libs,ALL)
set_target_properties(pixring_python PROPERTIES OUTPUT_NAME _core PREFIX "" SUFFIX ".abi3.so")

if(SKBUILD)
  install(TARGETS pixring_python LIBRARY DESTINATION pixring)
elseif(NOT PIXRING_SANITIZE) # a plain Python cannot load a sanitized module
  # For PYTHONPATH=python. A rename leaves the old file to the processes that have it mapped.
  string(MD5 build_id ${PROJECT_BINARY_DIR})
  set(package ${CMAKE_CURRENT_SOURCE_DIR}/pixring)
  add_custom_command(TARGET pixring_python POST_BUILD
    COMMAND ${CMAKE_COMMAND} -E copy $<TARGET_FILE:pixring_python> ${package}/.${build_id}.so
    COMMAND ${CMAKE_COMMAND} -E rename ${package}/.${build_id}.so ${package}/_core.abi3.so
    VERBATIM)
endif()
