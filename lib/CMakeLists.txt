target_sources(pixring_objects PRIVATE
  checksum.c compress.c cpu.c delta.c descriptors.c dtype.c error.c files.c machine.c names.c
  quantity.c random.c
  schema.c space.c util.c wait.c)
