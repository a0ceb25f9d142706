"""The files that a run saves, which every later release must be able to read."""
