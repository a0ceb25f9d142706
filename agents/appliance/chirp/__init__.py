"""The appliance's Chirp server."""
