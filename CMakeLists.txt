cmake_minimum_required(VERSION 3.22)

file(STRINGS lib/include/pixring.h version_line REGEX "define PXR_VERSION ")
string(REGEX MATCH "[0-9.]+" version "${version_line}")
project(pixring VERSION ${version} LANGUAGES NONE)

if(NOT CMAKE_SYSTEM_NAME STREQUAL Linux)
  message(FATAL_ERROR "pixring needs Linux, for futexes, OFD locks and io_uring.")
endif()
if(NOT CMAKE_C_COMPILER AND NOT DEFINED ENV{CC})
  find_program(any_compiler NAMES cc gcc clang NO_CACHE)
  if(NOT any_compiler)
    message(FATAL_ERROR "pixring cannot find a C compiler. On Debian or Ubuntu, run:\n"
                        "  sudo apt-get install build-essential")
  endif()
endif()
enable_language(C)

option(PIXRING_TESTS "Build the tests, examples and benchmarks" OFF)
option(PIXRING_PYTHON "Build the Python extension" OFF)
option(PIXRING_STATIC_DEPS "Link liburing, zstd and the other dependencies statically" OFF)
option(PIXRING_WERROR "Treat warnings as errors" OFF)
set(PIXRING_SANITIZE "" CACHE STRING "Value for -fsanitize=")

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)

add_compile_definitions(_GNU_SOURCE)
# Contraction is off because every back end must round each float operation the same way.
add_compile_options(-Wall -Wextra -Wshadow -Wstrict-prototypes -Wvla -ffp-contract=off
                    -ffile-prefix-map=${PROJECT_SOURCE_DIR}/=)
if(PIXRING_WERROR)
  add_compile_options(-Werror)
endif()
if(PIXRING_SANITIZE)
  add_compile_options(-fsanitize=${PIXRING_SANITIZE} -fno-sanitize-recover=all
                      -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${PIXRING_SANITIZE})
endif()

include(GNUInstallDirs)
include(cmake/dependencies.cmake)

# Each layer adds its sources to this one set of objects.
add_library(pixring_objects OBJECT)
target_include_directories(pixring_objects PUBLIC . lib/include)
target_link_libraries(pixring_objects PUBLIC ${PIXRING_LIBRARIES})
foreach(layer lib shm collector learner)
  add_subdirectory(${layer})
endforeach()
include(cmake/libraries.cmake)

add_subdirectory(launcher)
if(PIXRING_PYTHON)
  add_subdirectory(python)
endif()
if(PIXRING_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(examples)
  add_subdirectory(benchmarks)
endif()
