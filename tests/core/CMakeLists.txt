add_library(script STATIC script.c)
target_include_directories(script PUBLIC ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/lib/include)

foreach(suite allocations codecs corners passes places property protocol races runs together)
  pixring_add_test(test_${suite} test_${suite}.c)
  target_link_libraries(test_${suite} PRIVATE script)
endforeach()
pixring_add_test(test_lossy test_lossy.c ../fuzz/lossy_check.c)
target_link_libraries(test_lossy PRIVATE script ptx_decoding)
target_sources(test_codecs PRIVATE ../fuzz/packed_check.c)
target_link_libraries(test_codecs PRIVATE ptx_decoding)

pixring_add_test(test_handover test_handover.c)
target_link_libraries(test_handover PRIVATE script)
target_link_options(test_handover PRIVATE LINKER:--wrap=malloc,--wrap=calloc,--wrap=reallocarray)

pixring_add_test(test_gaps test_gaps.c)
target_link_libraries(test_gaps PRIVATE script)
target_link_options(test_gaps PRIVATE LINKER:--wrap=backing_grow_table)

pixring_add_test(test_loans test_loans.c)
target_link_libraries(test_loans PRIVATE script)
target_link_options(test_loans PRIVATE LINKER:--wrap=feed_run,--wrap=resolve_runs)

pixring_add_test(test_read_costs test_read_costs.c)
target_link_libraries(test_read_costs PRIVATE script)
target_link_options(test_read_costs PRIVATE LINKER:--wrap=cursor_skip,--wrap=priority_read)

# A benchmark when run with no arguments, and a test in this short seeded form.
add_executable(chaos
  chaos/arena.c chaos/columns.c chaos/main.c chaos/queue.c chaos/replay.c chaos/server.c)
target_link_libraries(chaos PRIVATE script pixring_objects)
add_test(NAME chaos COMMAND chaos 400 1)
set_tests_properties(chaos PROPERTIES TIMEOUT ${watchdog})
