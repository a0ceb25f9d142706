"""The built-in policies. They are plug-ins, as a user's are, and do no I/O."""
