"""The `testbed` command: its arguments and what it prints. A subcommand with much to print has its own module."""
