"""The network and timing constants that all engines share.

The emulator's sealed process reads these constants too, so this module imports nothing heavy.
"""

from agents.datapath.tcp import SEGMENT_BYTES as SEGMENT_BYTES
from agents.datapath.tcp import SHORTEST_TIMEOUT_S as SHORTEST_TIMEOUT_S

# The size of a 1500-byte packet as a link counts it.
FRAME_BYTES = 1514
# How long a worker trusts what it has learnt of a file's path, unless another job starts there first.
REMEMBER_ATTRIBUTES_S = 30.0
# Samples of the links lengthen as a run goes on, so that a long run's log stays small.
SHORTEST_SAMPLE_S, SAMPLES_PER_DOUBLING = 0.1, 100
# How many heartbeats a host sends, at least, in the time after which its silence is taken for its loss.
HEARTBEATS_IN_A_TIMEOUT = 10
