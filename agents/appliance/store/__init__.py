"""The appliance's files on disk, with their access rights, quotas and locks. Both fronts go through here."""
