"""Lets `python -m testbed` run the command."""

from testbed.cli.main import main

main()
