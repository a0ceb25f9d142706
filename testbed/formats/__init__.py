"""The readers that turn users' files into the model."""
