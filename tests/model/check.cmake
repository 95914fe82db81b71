# Verify a model once. Takes SPIN, COMPILER, TCC, MODEL, FOLDER, DEFINES, LONG and, for a mutant,
# VIOLATES. If the environment names a folder in PIXRING_PASSED, each pass is remembered there, and
# a search with the same inputs is skipped.

function(run)
  execute_process(COMMAND ${ARGN} WORKING_DIRECTORY ${FOLDER} RESULT_VARIABLE failed
                  OUTPUT_VARIABLE output ERROR_VARIABLE output)
  if(failed)
    message(FATAL_ERROR "${ARGV0} failed: ${failed}\n${output}")
  endif()
  set(output "${output}" PARENT_SCOPE)
endfunction()

# Spin writes its verifier and any trail beside the model.
file(REMOVE_RECURSE ${FOLDER})
file(COPY ${CMAKE_CURRENT_LIST_DIR}/${MODEL}.pml ${CMAKE_CURRENT_LIST_DIR}/check.pml
     DESTINATION ${FOLDER})

if(DEFINED ENV{PIXRING_PASSED})
  run(${SPIN} -V)
  set(inputs ${output} ${DEFINES} ${VIOLATES})
  foreach(path ${FOLDER}/${MODEL}.pml ${FOLDER}/check.pml ${CMAKE_CURRENT_LIST_FILE})
    file(SHA256 ${path} digest)
    list(APPEND inputs ${digest})
  endforeach()
  string(SHA256 key "${inputs}")
  set(passed $ENV{PIXRING_PASSED}/${key})
  if(EXISTS ${passed})
    message(STATUS "Skipped: unchanged since it passed. To run it again, remove ${passed}")
    return()
  endif()
endif()

separate_arguments(DEFINES)
list(TRANSFORM DEFINES PREPEND -D)
run(${SPIN} "-P${COMPILER} -E -x c" ${DEFINES} -a ${MODEL}.pml)

# Most searches end sooner than the optimiser would, and tcc compiles sooner still.
if(LONG AND NOT VIOLATES)
  set(compile ${COMPILER} -O1)
elseif(TCC)
  set(compile ${TCC})
else()
  set(compile ${COMPILER} -O0)
endif()
# Partial-order reduction is unsound with `provided`, which is how a writer is killed.
run(${compile} -w -DSAFETY -DNOFAIR -DNOREDUCE -DMEMLIM=1024 pan.c -o pan)
# -E: a stopped process may stay anywhere. -n: no list of the code that a scenario leaves out.
run(./pan -E -n -w22)

if(VIOLATES)
  if(NOT output MATCHES "assertion violated ${VIOLATES} ")
    message(FATAL_ERROR "This mutant must violate ${VIOLATES}.\n${output}")
  endif()
elseif(NOT output MATCHES "errors: 0\n" OR output MATCHES "too small|not completed|MEMLIM")
  message(FATAL_ERROR "The search found an error, or was not exhaustive.\n${output}")
endif()
string(REGEX MATCH "[0-9]+ states, stored" states "${output}")
message(STATUS "${states}")
if(passed)
  file(WRITE ${passed} "")
endif()
