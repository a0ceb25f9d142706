"""Where a run's appliances listen, and what they must be told to let one in."""

import hmac
import os
from dataclasses import dataclass, field

CHIRP_PORT, GRIDFTP_PORT, SITE_CACHE_PORT, MESSAGE_PORT = 9094, 2811, 9095, 9096


@dataclass(frozen=True)
class Peer:
    """Without a `secret` it admits all who can reach it. GridFTP's data uses `data_ports`, by default any."""

    host: str
    chirp_port: int = CHIRP_PORT
    gridftp_port: int = GRIDFTP_PORT
    cache_port: int = SITE_CACHE_PORT
    data_ports: range | None = None
    secret: str = field(default="", repr=False)


def is_secret(told: str | bytes, secret: str) -> bool:
    return hmac.compare_digest(os.fsencode(told), secret.encode())
