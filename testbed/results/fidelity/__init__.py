"""The verdict on whether a run's times can be trusted."""
