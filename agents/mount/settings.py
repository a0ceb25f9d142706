"""How a mount is set up. Apart from the mount itself, whose import needs libfuse."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from agents.control.peers import Peer
from agents.datapath.read_plan import CacheRules


@dataclass(frozen=True)
class MountSettings:
    """`hosts` gives the only hosts' addresses; None admits any. A server silent for `timeout_s` is dead."""

    mount_point: str
    hosts: Mapping[str, Peer] | None
    logins: Sequence[str]
    timeout_s: float
    remember_attributes_s: float
    remember_names_s: float = 0.0
    cache_rules: CacheRules = field(default_factory=CacheRules)
    cache_folder: str = ""
    cache_bytes: int = 0
    auto_unmount: bool = False
