find_program(PIXRING_SPIN spin)
find_program(PIXRING_TCC tcc)
find_program(PIXRING_CXX NAMES c++ g++ clang++)
find_path(PIXRING_RELACY relacy/relacy.hpp)

# Add a test that runs the command, or says why it cannot.
function(pixring_add_model_test name skipped)
  if(PIXRING_SANITIZE OR CMAKE_CROSSCOMPILING)
    set(skipped "the models run no code of the library, so only the plain native build has them")
  endif()
  if(skipped)
    add_test(NAME model_${name} COMMAND ${CMAKE_COMMAND} -E echo "Skipped: ${skipped}")
  else()
    add_test(NAME model_${name} COMMAND ${ARGN})
  endif()
  set_tests_properties(model_${name} PROPERTIES TIMEOUT 120 SKIP_REGULAR_EXPRESSION "Skipped: ")
endfunction()

# ---- Interleavings, with Spin ----

set(no_spin "")
if(NOT PIXRING_SPIN)
  set(no_spin "spin is not installed. Run: sudo apt-get install spin")
endif()

function(pixring_add_search name model defines property)
  # These visit about a million states each.
  set(long OFF)
  if(name MATCHES "^reading(_the_dead)?$")
    set(long ON)
  endif()
  pixring_add_model_test(${name} "${no_spin}" ${CMAKE_COMMAND} -DSPIN=${PIXRING_SPIN}
    -DCOMPILER=${CMAKE_C_COMPILER} -DTCC=${PIXRING_TCC} -DMODEL=${model} -DDEFINES=${defines}
    -DFOLDER=${CMAKE_CURRENT_BINARY_DIR}/${name} -DLONG=${long} -DVIOLATES=${property}
    -P ${CMAKE_CURRENT_SOURCE_DIR}/check.cmake)
endfunction()

macro(pixring_add_scenario name model defines)
  set(${name}_model ${model})
  set(${name}_defines "${defines}")
  pixring_add_search(${name} ${model} "${defines}" "")
endmacro()

function(pixring_add_mutant name scenario property)
  string(TOUPPER MUTANT_${name} mutant)
  pixring_add_search(catches_${name} ${${scenario}_model} "${${scenario}_defines} ${mutant}"
                     ${property})
endfunction()

# With 32 slots only memory runs out. With 2 or 3 the index laps.
pixring_add_scenario(evicting ring "SLOTS=32 STEPS_0=4 STEPS_1=4")
pixring_add_scenario(reading ring "SLOTS=32 STEPS_0=2 STEPS_1=1 READER EMPTY_BLOCK")
pixring_add_scenario(lapping ring "SLOTS=2 STEPS_0=2 STEPS_1=2 READER")
pixring_add_scenario(reaping ring "SLOTS=3 STEPS_0=3 STEPS_1=2 REAPER")
pixring_add_scenario(reading_the_dead ring "SLOTS=32 STEPS_0=2 STEPS_1=1 READER REAPER")
pixring_add_mutant(index_over_any_lap reaping held_steps_are_found)
pixring_add_mutant(index_before_commit evicting entries_name_committed_rows)
pixring_add_mutant(evict_any_block evicting eviction_takes_the_oldest)
pixring_add_mutant(claim_before_raising_low evicting held_steps_are_found)
pixring_add_mutant(no_second_look lapping runs_are_whole)
pixring_add_mutant(count_before_word reading runs_are_whole)
pixring_add_mutant(reaper_does_not_index reaping held_steps_are_found)

pixring_add_scenario(reopening reuse "HOLDERS=2 CLAIMS=1 OLDER=0 REAPER")
pixring_add_scenario(keeping_victims reuse "HOLDERS=2 CLAIMS=2 OLDER=1")
pixring_add_scenario(sharing reuse "HOLDERS=2 CLAIMS=1 OLDER=0 READER")
pixring_add_mutant(reopen_by_store reopening only_owners_write)
pixring_add_mutant(reopen_keeps_the_owner reopening held_steps_are_kept)
pixring_add_mutant(appraise_looks_once keeping_victims eviction_takes_the_oldest)
pixring_add_mutant(kept_word_is_ignored keeping_victims eviction_takes_the_oldest)
pixring_add_mutant(no_stream_check sharing walks_keep_to_one_stream)
pixring_add_mutant(no_closed_bit sharing closed_streams_end)
pixring_add_mutant(stream_of_the_entry sharing steps_name_their_stream)

pixring_add_scenario(losing_a_writer queue "CAPACITY=2 STEPS_0=1 STEPS_1=3 WRITER_DIES")
pixring_add_scenario(losing_the_consumer queue "CAPACITY=2 STEPS_0=3 STEPS_1=1 CONSUMER_DIES")
pixring_add_mutant(reuse_any_sealed_block losing_the_consumer held_steps_are_kept)
pixring_add_mutant(ticket_by_adding losing_a_writer the_capacity_holds)
pixring_add_mutant(count_after_marking losing_a_writer the_count_is_exact)
pixring_add_mutant(no_recount losing_the_consumer the_count_is_exact)
pixring_add_mutant(recount_without_settling losing_the_consumer the_count_is_exact)

pixring_add_scenario(replaying_a_vector together "SLOTS=3")
pixring_add_scenario(queueing_a_vector together "SLOTS=2 QUEUE")
pixring_add_mutant(index_before_all_commit replaying_a_vector entries_name_committed_rows)
pixring_add_mutant(reaper_indexes_the_lead replaying_a_vector held_steps_are_found)
pixring_add_mutant(room_for_one_takes_all queueing_a_vector the_capacity_holds)
pixring_add_mutant(seat_speaks_for_itself queueing_a_vector the_count_is_exact)

pixring_add_scenario(updating_a_word word_column "")
pixring_add_mutant(put_over_any_lap updating_a_word later_laps_stay)
pixring_add_mutant(lap_in_another_word updating_a_word values_keep_to_their_lap)

pixring_add_scenario(reading_a_wide_value wide_column "READER")
pixring_add_scenario(losing_an_updater wide_column "KILLS=1")
pixring_add_mutant(fill_before_bump reading_a_wide_value values_are_whole)
pixring_add_mutant(swap_over_any_lap losing_an_updater later_laps_stay)
pixring_add_mutant(give_up_at_once losing_an_updater only_late_puts_are_dropped)
pixring_add_mutant(no_mark losing_an_updater buffers_have_one_owner)
pixring_add_mutant(sequence_before_cell losing_an_updater buffers_have_one_owner)

pixring_add_scenario(restarting_a_stepper board "STEPS=2 KILLS=2")
pixring_add_mutant(one_buffer restarting_a_stepper observations_are_whole)
pixring_add_mutant(stepped_before_copy restarting_a_stepper results_follow)
pixring_add_mutant(truncate_before_copy restarting_a_stepper results_follow)
pixring_add_mutant(final_before_info restarting_a_stepper ended_steps_keep_their_info)
pixring_add_mutant(call_again restarting_a_stepper calls_are_made_once)

pixring_add_scenario(dividing division "")
pixring_add_mutant(count_apart dividing cells_and_blocks_keep_apart)
pixring_add_mutant(cover_one_ticket dividing steps_keep_their_cells)

# ---- Memory orderings, with Relacy ----

set(no_relacy "")
if(NOT PIXRING_RELACY OR NOT PIXRING_CXX)
  set(no_relacy "Relacy or a C++ compiler is missing. Run: sudo apt-get install relacy-dev g++")
endif()

# A test builds it, so that the project needs no C++.
set(source ${CMAKE_CURRENT_SOURCE_DIR}/orderings.cpp)
set(orderings ${CMAKE_CURRENT_BINARY_DIR}/orderings)
pixring_add_model_test(orderings_build "${no_relacy}"
  ${PIXRING_CXX} -w -std=c++14 -I${PIXRING_RELACY} ${source} -o ${orderings})
set_tests_properties(model_orderings_build PROPERTIES FIXTURES_SETUP orderings)

function(pixring_add_orderings name)
  pixring_add_model_test(${name} "${no_relacy}" ${orderings} ${ARGN})
  set_tests_properties(model_${name} PROPERTIES FIXTURES_REQUIRED orderings)
endfunction()

pixring_add_orderings(orderings)

# Every ordering that the source names has a mutant.
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${source})
file(READ ${source} text)
string(REGEX MATCHALL "\"[a-z_]+\", mo_" names "${text}")
list(TRANSFORM names REPLACE "\"(.*)\".*" "\\1")
foreach(name ${names})
  pixring_add_orderings(catches_relaxed_${name} ${name})
endforeach()
