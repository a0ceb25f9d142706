"""The rules by which data is cached, read and failed over. They do no I/O and read no clock.

The mount, the site cache and the simulator all carry out these rules, and the broker's estimates come from them.
"""
