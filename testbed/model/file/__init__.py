"""The keys of an experiment file, as the user writes them."""
