"""The figures that are computed from one run's log."""
