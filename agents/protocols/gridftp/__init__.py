"""GridFTP: its data channels, a client, and copies between two servers."""
