pixring_require(cmocka cmocka.h libcmocka-dev)

# A cmocka program that can reach the library's internal headers. TIMEOUT is its watchdog.
function(pixring_add_test name)
  add_executable(${name} ${ARGN})
  target_link_libraries(${name} PRIVATE pixring_objects deps::cmocka)
  add_test(NAME ${name} COMMAND ${name})
  set_tests_properties(${name} PROPERTIES TIMEOUT 240)
endfunction()

file(GLOB suites CONFIGURE_DEPENDS */CMakeLists.txt)
foreach(suite ${suites})
  get_filename_component(folder ${suite} DIRECTORY)
  add_subdirectory(${folder})
endforeach()
