target_sources(pixring_objects PRIVATE backend.c expand.c pages.c shift.c)
