"""The appliance's files on disk, with their access rights and quotas. Both fronts go through here."""
