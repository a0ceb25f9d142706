"""A study's runs: checked, carried out here or on a Dask cluster, and taken up again after an interruption."""
