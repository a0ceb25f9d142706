"""The built-in replication policies."""
