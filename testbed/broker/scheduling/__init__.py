"""How a job goes from being submitted to being placed, run and ended."""
