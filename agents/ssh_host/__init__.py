"""The supervisor that looks after a run's agents on a real machine, at the far end of an SSH connection."""
