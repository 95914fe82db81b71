target_sources(pixring_objects PRIVATE
  backing.c blocks.c control.c create.c cursor.c directory.c exporter.c handles.c header.c
  index.c layout.c limiter.c load.c mailbox.c open.c peers.c priorities.c queue.c reader.c rows.c
  save.c stats.c stream.c transfer.c weights.c
)
