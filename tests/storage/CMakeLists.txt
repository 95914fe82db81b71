# Shared with the fuzzers, the golden files' generator and the benchmarks.
add_library(storage_support STATIC sample.c sandbox.c)
target_include_directories(storage_support
  PUBLIC ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/lib/include)
