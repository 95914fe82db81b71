# Built by scripts/fuzz, with clang. Other builds only make them known to the linters.

add_library(fuzz_harness STATIC EXCLUDE_FROM_ALL harness.c)
target_link_libraries(fuzz_harness PUBLIC storage_support)

add_executable(fuzz_seeds EXCLUDE_FROM_ALL seeds.c lossy_check.c)
target_link_libraries(fuzz_seeds PRIVATE fuzz_harness pixring_objects ptx_decoding)
target_compile_definitions(fuzz_seeds PRIVATE GOLDEN="${PROJECT_SOURCE_DIR}/tests/golden/v1/")

foreach(target delta lossy options packed packet region snapshot)
  add_executable(fuzz_${target} EXCLUDE_FROM_ALL fuzz_${target}.c)
  target_link_libraries(fuzz_${target} PRIVATE fuzz_harness pixring_objects pixring_launcher_options)
  target_link_options(fuzz_${target} PRIVATE -fsanitize=fuzzer)
endforeach()
target_sources(fuzz_lossy PRIVATE lossy_check.c)
target_link_libraries(fuzz_lossy PRIVATE ptx_decoding)
target_sources(fuzz_packed PRIVATE packed_check.c)
target_link_libraries(fuzz_packed PRIVATE ptx_decoding)
target_sources(fuzz_region PRIVATE mutator.c)
target_sources(fuzz_snapshot PRIVATE mutator.c)

# Tracing what inner loops compare guides nothing, and would take most of a run.
if(CMAKE_C_FLAGS MATCHES fuzzer)
  file(GLOB loops ${PROJECT_SOURCE_DIR}/lib/simd/*.c)
  set_source_files_properties(${loops} packed_check.c DIRECTORY ${PROJECT_SOURCE_DIR} .
                              PROPERTIES COMPILE_OPTIONS -fno-sanitize-coverage=trace-cmp)
  target_compile_options(ptx_kernels PRIVATE -fno-sanitize-coverage=trace-cmp)
endif()
