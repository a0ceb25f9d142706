"""The /chirp file system: FUSE, open files and the worker's cache."""
