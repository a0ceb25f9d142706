"""How agents talk to the broker, and how they find each other."""
