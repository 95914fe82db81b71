# The system packages. All that are missing are named together, once configuring ends.

function(pixring_report_missing)
  get_property(files GLOBAL PROPERTY PIXRING_MISSING_FILES)
  get_property(packages GLOBAL PROPERTY PIXRING_MISSING_PACKAGES)
  if(packages)
    list(JOIN files ", " files)
    list(REMOVE_DUPLICATES packages)
    list(JOIN packages " " packages)
    # CMake does not wrap an indented line.
    message(FATAL_ERROR "pixring cannot find ${files}. On Debian or Ubuntu, run:\n"
                        "  sudo apt-get install ${packages}")
  endif()
endfunction()
cmake_language(DEFER CALL pixring_report_missing)

function(pixring_note_missing file debian_package)
  set_property(GLOBAL APPEND PROPERTY PIXRING_MISSING_FILES ${file})
  set_property(GLOBAL APPEND PROPERTY PIXRING_MISSING_PACKAGES ${debian_package})
endfunction()

# A wheel that holds a library's code must hold its notice too.
function(pixring_bundle_notice name debian_package)
  if(NOT (SKBUILD AND PIXRING_STATIC_DEPS))
    return()
  endif()
  set(notice /usr/share/doc/${debian_package}/copyright)
  if(EXISTS ${notice})
    file(REAL_PATH ${notice} notice)
    install(FILES ${notice} DESTINATION ${SKBUILD_METADATA_DIR}/licenses/bundled RENAME ${name})
  else()
    message(WARNING "${notice} is missing. Add ${name}'s licence before distributing this wheel.")
  endif()
endfunction()

# Defines the target deps::<name> for a library that is used through its header alone.
function(pixring_require_header name header debian_package)
  add_library(deps::${name} INTERFACE IMPORTED GLOBAL)
  find_path(${name}_INCLUDE_DIR ${header})
  if(${name}_INCLUDE_DIR)
    target_include_directories(deps::${name} INTERFACE ${${name}_INCLUDE_DIR})
  else()
    pixring_note_missing(${header} ${debian_package})
  endif()
  pixring_bundle_notice(${name} ${debian_package})
endfunction()

# The same for a library that is linked.
function(pixring_require name header debian_package)
  pixring_require_header(${name} ${header} ${debian_package})
  # Each kind has its own cache entry, so that the option can change in an existing build.
  # Distributions ship no static cmocka, and only tests use it.
  if(PIXRING_STATIC_DEPS AND NOT name STREQUAL cmocka)
    set(entry ${name}_ARCHIVE)
    set(file lib${name}.a)
    find_library(${entry} ${file})
  else()
    set(entry ${name}_LIBRARY)
    set(file lib${name}.so)
    find_library(${entry} ${name})
  endif()
  if(${entry})
    target_link_libraries(deps::${name} INTERFACE ${${entry}})
  else()
    pixring_note_missing(${file} ${debian_package})
  endif()
endfunction()

set(THREADS_PREFER_PTHREAD_FLAG ON)
find_package(Threads REQUIRED)
pixring_require(uring liburing.h liburing-dev)
pixring_require(zstd zstd.h libzstd-dev)
pixring_require_header(xxhash xxhash.h libxxhash-dev)
set(PIXRING_LIBRARIES deps::uring deps::zstd deps::xxhash Threads::Threads ${CMAKE_DL_LIBS} m)
