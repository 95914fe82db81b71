target_sources(pixring_objects PRIVATE public.c)
