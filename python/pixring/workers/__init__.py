"""Worker processes: the pool, the restart policy, the watchdog and Collectors."""
