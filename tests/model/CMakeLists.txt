find_program(PIXRING_SPIN spin)

set(skipped "")
if(NOT PIXRING_SPIN)
  set(skipped "spin is not installed. Run: sudo apt-get install spin")
elseif(PIXRING_SANITIZE)
  set(skipped "the model runs no code of the library, so only builds with no sanitizer check it")
endif()

# A mutant gives the property that it must violate as a third argument.
function(pixring_add_model name defines)
  set(test model_${name})
  if(skipped)
    add_test(NAME ${test} COMMAND ${CMAKE_COMMAND} -E echo "Skipped: ${skipped}")
  else()
    add_test(NAME ${test} COMMAND ${CMAKE_COMMAND} -DSPIN=${PIXRING_SPIN}
             -DCOMPILER=${CMAKE_C_COMPILER} -DFOLDER=${CMAKE_CURRENT_BINARY_DIR}/${name}
             -DDEFINES=${defines} -DVIOLATES=${ARGN} -P ${CMAKE_CURRENT_SOURCE_DIR}/check.cmake)
  endif()
  set_tests_properties(${test} PROPERTIES TIMEOUT 120 SKIP_REGULAR_EXPRESSION "Skipped: ")
endfunction()

# With 32 slots only memory runs out. With 2 or 3 the index laps.
set(evicting "SLOTS=32 STEPS_0=4 STEPS_1=4")
set(reading "SLOTS=32 STEPS_0=2 STEPS_1=1 READER EMPTY_BLOCK")
set(lapping "SLOTS=2 STEPS_0=2 STEPS_1=2 READER")
set(reaping "SLOTS=3 STEPS_0=3 STEPS_1=2 REAPER")
set(reading_the_dead "SLOTS=32 STEPS_0=2 STEPS_1=1 READER REAPER")

foreach(scenario evicting reading lapping reaping reading_the_dead)
  pixring_add_model(${scenario} "${${scenario}}")
endforeach()

function(pixring_add_mutant name scenario property)
  string(TOUPPER MUTANT_${name} mutant)
  pixring_add_model(catches_${name} "${${scenario}} ${mutant}" ${property})
endfunction()

pixring_add_mutant(index_over_any_lap reaping held_steps_are_found)
pixring_add_mutant(index_before_commit evicting entries_name_committed_rows)
pixring_add_mutant(evict_any_block evicting eviction_takes_the_oldest)
pixring_add_mutant(claim_before_raising_low evicting held_steps_are_found)
pixring_add_mutant(no_second_look lapping runs_are_whole)
pixring_add_mutant(count_before_word reading runs_are_whole)
pixring_add_mutant(reaper_does_not_index reaping held_steps_are_found)
