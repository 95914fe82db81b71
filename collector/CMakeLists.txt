target_sources(pixring_objects PRIVATE
  act.c importer.c track.c vector.c writer.c
)
