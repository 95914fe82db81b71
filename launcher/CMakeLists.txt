# Each folder uses only those before it: base, display, game, supervise, commands.

# Jansson rather than cJSON: it has 64-bit integers, and a static archive for the wheel.
pixring_require(jansson jansson.h libjansson-dev)
pixring_require_header(stb stb/stb_image_write.h libstb-dev)

# The parsers stand alone, so that tests and fuzzers can link them to any build of the library.
add_library(pixring_launcher_options STATIC base/text.c commands/options.c commands/values.c)
target_include_directories(pixring_launcher_options
  PUBLIC ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/lib/include)

add_library(pixring_launcher_parts STATIC
  base/files.c base/processes.c base/signals.c base/system.c
  display/console.c display/monitor.c display/outlet.c display/plot.c display/progress.c
  display/report.c display/sheet.c display/stb.c display/storage.c display/workers.c
  game/collector.c game/game.c
  supervise/checkpoint.c supervise/child.c supervise/fleet.c supervise/keeper.c
  supervise/learner.c supervise/plan.c supervise/session.c
  commands/bench.c commands/doctor.c commands/inspect.c commands/peek.c commands/python.c
  commands/run.c commands/snapshot.c commands/subject.c commands/summary.c commands/top.c)
target_link_libraries(pixring_launcher_parts
  PUBLIC pixring_launcher_options pixring::static deps::jansson Threads::Threads m
  PRIVATE deps::stb)
set_source_files_properties(display/stb.c PROPERTIES COMPILE_OPTIONS "-w;-fno-sanitize=undefined")

add_executable(pixring_launcher main.c)
target_link_libraries(pixring_launcher PRIVATE pixring_launcher_parts)
set_target_properties(pixring_launcher PROPERTIES OUTPUT_NAME pixring)

if(SKBUILD)
  install(TARGETS pixring_launcher DESTINATION ${SKBUILD_SCRIPTS_DIR})
else()
  install(TARGETS pixring_launcher)
endif()
