"""How a mount is set up. Apart from the mount itself, whose import needs libfuse."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from agents.control.peers import Peer


@dataclass(frozen=True)
class MountSettings:
    """`hosts` gives the only hosts' addresses; None admits any. A server silent for `timeout_s` is dead.

    The top-level folders `unchanging` may be cached, also by the host `site_cache`. Those `uncached` never are.
    """

    mount_point: str
    hosts: Mapping[str, Peer] | None
    logins: Sequence[str]
    timeout_s: float
    remember_attributes_s: float
    remember_names_s: float = 0.0
    unchanging: frozenset[str] = frozenset()
    uncached: frozenset[str] = frozenset()
    site_cache: str | None = None
    cache_folder: str = ""
    cache_bytes: int = 0
    auto_unmount: bool = False
