foreach(benchmark big_snapshot cold_file)
  add_executable(${benchmark} ${CMAKE_CURRENT_LIST_DIR}/${benchmark}.c)
  target_link_libraries(${benchmark} PRIVATE storage_support pixring_objects)
endforeach()
