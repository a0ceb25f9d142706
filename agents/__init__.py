"""What runs on a grid host. Private to Grid Testbed, and imports nothing from `testbed`."""
