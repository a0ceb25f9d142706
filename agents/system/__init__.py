"""Helpers for processes, threads, sockets and namespaces. They know nothing of grids."""
