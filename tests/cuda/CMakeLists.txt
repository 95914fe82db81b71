set(batches ${PROJECT_SOURCE_DIR}/tests/expand/batches.c)

# With no environment, these use a real GPU, and are skipped if there is none.
pixring_add_test(test_cuda_streams test_streams.c ${batches})
pixring_add_test(test_cuda_loader test_loader.c)
add_test(NAME test_cuda_expand COMMAND test_expand cuda)
set_tests_properties(test_cuda_streams test_cuda_loader test_cuda_expand
                     PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT ${watchdog})

find_program(PIXRING_PYTHON3 python3)
add_subdirectory(ptx)
if(NOT PIXRING_PYTHON3)
  pixring_skip_test(test_standin "running PTX without a GPU needs python3")
  return()
endif()

get_filename_component(toolkit_bin "${PIXRING_NVCC}" DIRECTORY)
find_path(PIXRING_CUDA_INCLUDE cuda.h HINTS ${toolkit_bin}/.. PATH_SUFFIXES include)
if(NOT PIXRING_CUDA_INCLUDE)
  pixring_skip_test(test_standin "the stand-in driver needs the CUDA Toolkit's cuda.h")
  return()
endif()

# Any program uses it when LD_LIBRARY_PATH names this folder.
set(standin_dir ${PROJECT_BINARY_DIR}/standin)
add_library(standin SHARED
  standin/captures.c standin/contexts.c standin/kernels.c standin/memory.c standin/streams.c)
target_include_directories(standin SYSTEM PUBLIC ${PIXRING_CUDA_INCLUDE})
target_link_libraries(standin PRIVATE ptx_kernels Threads::Threads)
set_target_properties(standin PROPERTIES
  OUTPUT_NAME cuda SOVERSION 1 LIBRARY_OUTPUT_DIRECTORY ${standin_dir})

function(pixring_standin_test name kernel)
  add_test(NAME ${name}_${kernel} COMMAND ${ARGN})
  set_tests_properties(${name}_${kernel} PROPERTIES TIMEOUT ${watchdog} ENVIRONMENT
    "LD_LIBRARY_PATH=${standin_dir};PIXRING_KERNEL=${kernel}")
endfunction()

get_property(kernels GLOBAL PROPERTY PIXRING_KERNELS)
foreach(kernel ${kernels} none)
  pixring_standin_test(test_standin_streams ${kernel} test_cuda_streams)
  pixring_standin_test(test_standin_loader ${kernel} test_cuda_loader)
  pixring_standin_test(test_standin_expand ${kernel} test_expand cuda)
endforeach()
if(NOT kernels)
  pixring_skip_test(test_standin_kernels "this build has no GPU kernel")
  return()
endif()
pixring_standin_test(test_standin_property auto test_property cuda)
pixring_add_test(test_standin_faults test_faults.c ${batches})
target_link_libraries(test_standin_faults PRIVATE standin)
set_tests_properties(test_standin_faults PROPERTIES ENVIRONMENT LD_LIBRARY_PATH=${standin_dir})

# The Toolkit can assemble the portable PTX as a driver would: for its oldest and newest GPUs too.
if(ptx IN_LIST kernels AND EXISTS ${toolkit_bin}/ptxas)
  execute_process(COMMAND ${PIXRING_NVCC} --list-gpu-code OUTPUT_VARIABLE known)
  foreach(gpu sm_75 sm_80 sm_90 sm_120)
    if(known MATCHES ${gpu})
      add_test(NAME test_ptx_assembles_without_spills_${gpu}
               COMMAND ${toolkit_bin}/ptxas -arch=${gpu} --warn-on-spills --warning-as-error
                       --warn-on-local-memory-usage -o ${gpu}.cubin
                       ${PROJECT_BINARY_DIR}/learner/cuda/kernel.ptx)
    endif()
  endforeach()
endif()
