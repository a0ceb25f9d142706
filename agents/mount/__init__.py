"""The /chirp file system of a worker: names, open files, locks and the worker's cache, served over FUSE."""
