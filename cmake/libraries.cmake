# libpixring.so, libpixring.a, and the files that let other projects find them.

add_library(pixring SHARED $<TARGET_OBJECTS:pixring_objects>)
target_link_libraries(pixring PRIVATE ${PIXRING_LIBRARIES})
target_link_options(pixring PRIVATE LINKER:--exclude-libs,ALL)
set_target_properties(pixring PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 1)

# Merging the objects lets the archive hide its internal names, as the shared library does.
set(merged ${PROJECT_BINARY_DIR}/pixring.o)
add_custom_command(OUTPUT ${merged}
  COMMAND ${CMAKE_LINKER} -r -o ${merged} $<TARGET_OBJECTS:pixring_objects>
  COMMAND ${CMAKE_OBJCOPY} --localize-hidden ${merged}
  DEPENDS pixring_objects $<TARGET_OBJECTS:pixring_objects>
  COMMAND_EXPAND_LISTS VERBATIM)
add_library(pixring_static STATIC ${merged})
set_target_properties(pixring_static PROPERTIES
  OUTPUT_NAME pixring EXPORT_NAME static LINKER_LANGUAGE C)
target_link_libraries(pixring_static INTERFACE
  "$<BUILD_INTERFACE:${PIXRING_LIBRARIES}>" "$<INSTALL_INTERFACE:uring;zstd;pthread;dl;m>")

foreach(library pixring pixring_static)
  target_include_directories(${library} INTERFACE
    $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/lib/include>
    $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
endforeach()
add_library(pixring::pixring ALIAS pixring)
add_library(pixring::static ALIAS pixring_static)

if(NOT SKBUILD)
  include(CMakePackageConfigHelpers)
  set(package_dir ${CMAKE_INSTALL_LIBDIR}/cmake/pixring)
  write_basic_package_version_file(pixringConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
  file(RELATIVE_PATH pc_to_prefix ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_PREFIX})
  configure_file(cmake/pixring.pc.in pixring.pc @ONLY)
  install(TARGETS pixring pixring_static EXPORT pixring)
  install(EXPORT pixring NAMESPACE pixring:: FILE pixringConfig.cmake DESTINATION ${package_dir})
  install(FILES lib/include/pixring.h TYPE INCLUDE)
  install(FILES ${PROJECT_BINARY_DIR}/pixringConfigVersion.cmake DESTINATION ${package_dir})
  install(FILES ${PROJECT_BINARY_DIR}/pixring.pc DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
endif()
