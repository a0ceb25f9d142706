"""What all the readers share: finding a user's file, and reading it as text, YAML or Python."""
