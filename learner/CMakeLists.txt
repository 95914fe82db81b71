file(GLOB sources CONFIGURE_DEPENDS *.c select/*.c batch/*.c host/*.c loader/*.c)
target_sources(pixring_objects PRIVATE ${sources})
add_subdirectory(cuda)
