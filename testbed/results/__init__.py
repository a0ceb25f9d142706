"""From a run's saved log to its metrics, its verdict, its tables and its report."""
