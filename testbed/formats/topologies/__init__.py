"""The files that sites, links and link rates can come from."""
