"""The engines, which carry out the broker's commands on emulated, simulated or real hosts."""
