"""The printing that the command and the Python API share: progress, tables, errors and exit statuses."""
