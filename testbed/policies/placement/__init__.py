"""The built-in allocators, which place one job at a time."""
