"""The Chirp protocol of cctools: its wire format and a client."""
