"""The `zonal` planner, and the scheduler that it runs in each zone."""
