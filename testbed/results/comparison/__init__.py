"""Several runs side by side: statistics, expectations and findings."""
