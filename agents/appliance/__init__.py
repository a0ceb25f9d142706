"""A site's storage appliance: its store, its Chirp and GridFTP fronts, the site cache and the copier."""
