target_sources(pixring_objects PRIVATE backend.c convert.c expand.c layout.c pages.c)
