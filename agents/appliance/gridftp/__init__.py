"""The appliance's GridFTP server."""
