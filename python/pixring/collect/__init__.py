"""Worker processes that step environments, and what runs on them."""
