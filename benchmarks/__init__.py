"""Measurements against the project's targets. Run each module with `python -m`, on an idle machine."""
