pixring_add_test(test_expand test_expand.c batches.c)

foreach(level portable avx2)
  add_test(NAME test_expand_${level} COMMAND test_expand)
  set_tests_properties(test_expand_${level} PROPERTIES TIMEOUT ${watchdog} ENVIRONMENT PIXRING_SIMD=${level})
endforeach()
