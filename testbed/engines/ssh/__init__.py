"""The ssh engine: an experiment on the user's own machines."""
