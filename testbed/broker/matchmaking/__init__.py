"""Which workers suit which jobs, by their CPUs, their sites and their ClassAds."""
