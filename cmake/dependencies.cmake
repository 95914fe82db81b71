# Defines the target deps::<name>, or stops with the package to install.
function(pixring_require name header debian_package)
  find_path(${name}_INCLUDE_DIR ${header})
  if(PIXRING_STATIC_DEPS)
    find_library(${name}_LIBRARY NAMES lib${name}.a)
  else()
    find_library(${name}_LIBRARY NAMES ${name})
  endif()
  if(NOT ${name}_INCLUDE_DIR OR NOT ${name}_LIBRARY)
    message(FATAL_ERROR "pixring needs lib${name} and ${header}. On Debian or Ubuntu, run: "
                        "sudo apt-get install ${debian_package}")
  endif()
  add_library(deps::${name} UNKNOWN IMPORTED GLOBAL)
  set_target_properties(deps::${name} PROPERTIES
    IMPORTED_LOCATION ${${name}_LIBRARY}
    INTERFACE_INCLUDE_DIRECTORIES ${${name}_INCLUDE_DIR})
endfunction()

# The same for a library that is used through its header alone.
function(pixring_require_header name header debian_package)
  find_path(${name}_INCLUDE_DIR ${header})
  if(NOT ${name}_INCLUDE_DIR)
    message(FATAL_ERROR "pixring needs ${header}. On Debian or Ubuntu, run: "
                        "sudo apt-get install ${debian_package}")
  endif()
  add_library(deps::${name} INTERFACE IMPORTED GLOBAL)
  target_include_directories(deps::${name} INTERFACE ${${name}_INCLUDE_DIR})
endfunction()

set(THREADS_PREFER_PTHREAD_FLAG ON)
find_package(Threads REQUIRED)
pixring_require(uring liburing.h liburing-dev)
pixring_require(zstd zstd.h libzstd-dev)
pixring_require_header(xxhash xxhash.h libxxhash-dev)
set(PIXRING_LIBRARIES deps::uring deps::zstd deps::xxhash Threads::Threads ${CMAKE_DL_LIBS} m)
