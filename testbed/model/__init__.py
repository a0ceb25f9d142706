"""What an experiment is, as checked and frozen values, and the events that a run logs."""
