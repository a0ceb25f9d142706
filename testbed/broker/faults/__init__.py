"""What the experiment's events do to the grid, and how the broker recovers from lost hosts."""
