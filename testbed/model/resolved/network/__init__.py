"""The grid's sites and links: their names, their routes, their queues, and how they change over time."""
