"""The controller's process: it hosts the applications, and answers each request with the links' counters."""

import logging
import os
import socket
import sys
from contextlib import suppress

from os_ken.base.app_manager import AppManager

from agents.system.channel import Channel
from testbed.engines.emulation.openflow_controller import counters, least_delay


def main(channel_fd: str, users_app: str = "") -> None:
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(name)s: %(message)s")
    manager = AppManager.get_instance()
    if users_app:
        # By name, since os-ken would take a comma in a path for a list.
        sys.path.insert(0, os.path.dirname(users_app))
        users_app = os.path.basename(users_app).removesuffix(".py")
        if manager.load_app(users_app) is None:
            sys.exit(f"{users_app}.py defines no subclass of os_ken.base.app_manager.OSKenApp")
    apps = [users_app, counters.__name__] if users_app else [least_delay.__name__]
    manager.load_apps([*apps, "os_ken.controller.ofp_handler"])
    manager.instantiate_apps(**manager.create_contexts())
    ours = next(app for app in manager.applications.values() if isinstance(app, counters.Counters))
    channel = Channel(socket.socket(fileno=int(channel_fd)))
    with suppress(ConnectionError):
        while channel.receive():
            channel.send(ours.read())
    os._exit(0)


main(*sys.argv[1:])
