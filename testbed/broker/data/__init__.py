"""Where the copies of each file are, which copy a job reads, and the copying between appliances."""
