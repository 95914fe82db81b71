target_sources(pixring_objects PRIVATE
  act.c importer.c track.c unpack.c vector.c writer.c
)
