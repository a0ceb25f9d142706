"""Linux's FUSE protocol: its messages, and the device that carries them. Nothing here knows about Chirp."""
