"""The wire formats and clients of the storage protocols. Their servers are in `agents.appliance`."""
