"""The emulated network: its hosts, links, routes and switches."""
