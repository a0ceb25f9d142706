"""The Python API for scripts and notebooks: `testbed.run`, `testbed.Results` and `testbed.up`."""
