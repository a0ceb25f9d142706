"""Carrying out a study: checking it, running it here or on a Dask cluster, resuming it, and reporting on it.

`runner.run_study` is the entry point, for both `testbed run` and the Python API. Nothing in this package prints.
"""
