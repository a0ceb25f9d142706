"""The addresses of a run's appliances, and the secret that admits a client."""

import hmac
import os
from dataclasses import dataclass, field

CHIRP_PORT, GRIDFTP_PORT, SITE_CACHE_PORT, MESSAGE_PORT = 9094, 2811, 9095, 9096


@dataclass(frozen=True)
class Peer:
    """The address and ports of one appliance.

    An appliance without a `secret` admits all who can reach it. GridFTP's data connections use `data_ports`, or any
    port if that is None.
    """

    host: str
    chirp_port: int = CHIRP_PORT
    gridftp_port: int = GRIDFTP_PORT
    cache_port: int = SITE_CACHE_PORT
    data_ports: range | None = None
    secret: str = field(default="", repr=False)


def is_secret(told: str | bytes, secret: str) -> bool:
    """Say whether a client gave the right secret, in a time that gives nothing away."""
    return hmac.compare_digest(os.fsencode(told), secret.encode())
