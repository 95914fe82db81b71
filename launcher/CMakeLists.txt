# Jansson rather than cJSON: it has 64-bit integers, and a static archive for the wheel.
pixring_require(jansson jansson.h libjansson-dev)
pixring_require_header(stb stb/stb_image_write.h libstb-dev)

# The parsers stand alone, so that tests and fuzzers can link them to any build of the library.
add_library(pixring_launcher_options STATIC options.c text.c values.c)
target_include_directories(pixring_launcher_options PUBLIC . ${PROJECT_SOURCE_DIR}/lib/include)

add_library(pixring_launcher_parts STATIC
  bench.c child.c console.c doctor.c files.c fleet.c game.c game_collector.c inspect.c keeper.c
  learner.c monitor.c outlet.c peek.c plot.c processes.c report.c run.c session.c sheet.c snapshot.c
  stb.c system.c top.c)
target_link_libraries(pixring_launcher_parts
  PUBLIC pixring_launcher_options pixring::static deps::jansson Threads::Threads m
  PRIVATE deps::stb)
set_source_files_properties(stb.c PROPERTIES COMPILE_OPTIONS "-w;-fno-sanitize=undefined")

add_executable(pixring_launcher main.c)
target_link_libraries(pixring_launcher PRIVATE pixring_launcher_parts)
set_target_properties(pixring_launcher PROPERTIES OUTPUT_NAME pixring)

if(SKBUILD)
  install(TARGETS pixring_launcher DESTINATION ${SKBUILD_SCRIPTS_DIR})
else()
  install(TARGETS pixring_launcher)
endif()
