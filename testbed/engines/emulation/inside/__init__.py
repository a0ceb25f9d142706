"""The code that runs inside the seal. Every agent is forked from here, so this package imports as little as it can."""
