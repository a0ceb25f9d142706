"""Running a study's runs side by side with Dask, on this machine's cores or on the user's cluster."""
