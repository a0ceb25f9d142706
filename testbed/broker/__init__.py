"""The broker, which makes every decision of a run: events come in and commands go out. It does no I/O."""
