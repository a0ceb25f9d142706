"""What runs inside the seal. Every agent is forked from here, so it imports as little as it can."""
