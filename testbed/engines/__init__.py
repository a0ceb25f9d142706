"""The engines, which carry out the broker's commands on emulated, simulated or real hosts.

`interface.py` says what an engine does, `registry.py` finds an engine by its name, and each engine's folder has its
implementation in `engine.py`. `live/` is what the emulate and ssh engines share.
"""
