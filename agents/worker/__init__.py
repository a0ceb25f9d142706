"""The worker, which runs jobs and measures them."""
