"""Recording a run in a folder of results, and reading it back."""
