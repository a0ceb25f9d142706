"""Relays the agents' connections, which arrive at the broker's site, to the broker in this process."""

import socket
from contextlib import suppress

from agents.system.sockets import send_at_once
from agents.system.threads import in_background
from testbed.engines.ssh.machine import Machine


class Relay:
    """This end of the relay: a local connection to the broker for each connection that an agent makes to `address`."""

    def __init__(self, machine: Machine, broker: tuple[str, int]) -> None:
        self._machine, self._broker = machine, broker
        self._connections: dict[int, socket.socket] = {}
        machine.on_relayed = self._to_broker
        self.address: tuple[str, int] = machine.address, machine.ask("open_relay", machine.settings.port_range).result()

    def _to_broker(self, number: int, data: bytes) -> None:
        """Pass an agent's bytes to the broker. Empty `data` closes the connection."""
        with suppress(OSError):
            if not data:
                if ended := self._connections.pop(number, None):
                    ended.shutdown(socket.SHUT_RDWR)
                return
            if number not in self._connections:
                connection = self._connections[number] = socket.create_connection(self._broker)
                send_at_once(connection)
                in_background(self._to_agent, number, connection)
            self._connections[number].sendall(data)

    def _to_agent(self, number: int, connection: socket.socket) -> None:
        """Pass the broker's bytes to an agent, until the broker closes the connection."""
        with connection, suppress(OSError):
            while data := connection.recv(1 << 16):
                self._machine.tell("relay", number, data)
        self._machine.tell("relay", number, b"")
