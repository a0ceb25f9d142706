"""An experiment with its names checked and its random draws made: single sites, files and jobs."""
