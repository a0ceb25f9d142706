"""The emulate engine: real programs on Mininet hosts, joined by shaped links."""
