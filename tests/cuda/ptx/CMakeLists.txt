set(translator ${CMAKE_CURRENT_SOURCE_DIR}/translate.py)

# Add the PTX in `source` to `target`, as the ptx_module translated_`name`.
function(pixring_translate target name source)
  add_custom_command(OUTPUT ${name}.c DEPENDS ${source} ${translator} instructions.py VERBATIM
    COMMAND ${PIXRING_PYTHON3} -B ${translator} translated_${name} ${source} ${name}.c)
  target_sources(${target} PRIVATE ${name}.c)
  set_source_files_properties(${name}.c PROPERTIES COMPILE_OPTIONS "-w;-fwrapv;-O1;-g0")
endfunction()

# The library's kernels, ready to run. The machine checks each of their accesses itself, and more
# strictly than a sanitizer would, so only its own test pays for one.
add_library(ptx_kernels OBJECT machine.c memory.c)
target_include_directories(ptx_kernels PUBLIC ${PROJECT_SOURCE_DIR})
target_compile_options(ptx_kernels PRIVATE -O2 -fno-sanitize=all)

# For programs that call decode_as_a_gpu().
add_library(ptx_decoding INTERFACE)
target_sources(ptx_decoding INTERFACE decoding.c $<TARGET_OBJECTS:ptx_kernels>)
target_link_libraries(ptx_decoding INTERFACE ptx_kernels)

if(NOT PIXRING_PYTHON3)
  return()
endif()

get_property(kernels GLOBAL PROPERTY PIXRING_KERNELS)
foreach(kernel ${kernels})
  string(REPLACE ptx kernel stem ${kernel})
  pixring_translate(ptx_kernels ${kernel} ${PROJECT_BINARY_DIR}/learner/cuda/${stem}.ptx)
  add_dependencies(ptx_kernels pixring_kernel_${kernel})
endforeach()

if(ptx IN_LIST kernels)
  pixring_add_test(test_ptx_decoders test_decoders.c)
  target_link_libraries(test_ptx_decoders PRIVATE ptx_decoding)
else()
  pixring_skip_test(test_ptx_decoders "this build has no portable PTX")
endif()

pixring_add_test(test_ptx_machine test_machine.c machine.c memory.c)
pixring_translate(test_ptx_machine samples ${CMAKE_CURRENT_SOURCE_DIR}/samples.ptx)

add_test(NAME test_ptx_unknown_instruction_stops_the_translation
         COMMAND ${PIXRING_PYTHON3} -B ${translator} unknown
                 ${CMAKE_CURRENT_SOURCE_DIR}/unknown.ptx unknown.c)
set_tests_properties(test_ptx_unknown_instruction_stops_the_translation PROPERTIES
                     PASS_REGULAR_EXPRESSION "unknown instruction in fused: add.f32")
