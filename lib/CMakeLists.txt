target_sources(pixring_objects PRIVATE cpu.c delta.c dtype.c error.c quantity.c)
