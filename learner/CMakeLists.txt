target_sources(pixring_objects PRIVATE
  feed.c loader.c outputs.c pipeline.c plan.c prefetcher.c priority_index.c recipe.c resolve.c
  select.c select_gather.c select_queue.c select_requests.c select_sample.c sum_tree.c uring.c
  verify.c workers.c
)
add_subdirectory(host)
add_subdirectory(cuda)
