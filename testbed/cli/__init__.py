"""The `testbed` command: its arguments and what it prints. There is a module for each subcommand."""
