foreach(benchmark big_snapshot cold_file)
  add_executable(${benchmark} ${benchmark}.c)
  target_link_libraries(${benchmark} PRIVATE storage_support pixring_objects)
endforeach()

add_library(benchmark_loops MODULE loops.c)
target_link_libraries(benchmark_loops PRIVATE pixring::pixring)
