"""The experiment file: reading it, changing it with `--set`, and expanding it into a study's runs."""
