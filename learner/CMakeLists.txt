target_sources(pixring_objects PRIVATE workers.c)
