"""An experiment's hosts, played by the user's machines."""

import asyncio
import socket
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from agents.control.peers import Peer
from agents.control.protocol import Contact
from agents.worker.messages import ReceiverAddress
from testbed.broker.broker import Broker
from testbed.broker.commands import Disturbance, StartAttempt
from testbed.engines.journal import Journal
from testbed.engines.live import job_files
from testbed.engines.live.agent_plans import Layout, plan_appliance, plan_workers, real_sizes
from testbed.engines.live.driver import drive
from testbed.engines.live.job_files import LOGS, JobFiles
from testbed.engines.ssh.checks import inventory_of
from testbed.engines.ssh.fleet import Fleet
from testbed.engines.ssh.machine import Machine
from testbed.engines.ssh.relay import Relay
from testbed.formats.files.user_files import walk_sent
from testbed.model import events
from testbed.model.errors import Error, MachineError
from testbed.model.resolved.datasets import OUTPUTS, Dataset
from testbed.model.resolved.experiment import Experiment
from testbed.model.resolved.machines import machines_by_host
from testbed.plugins.service import Service

# Under a machine's own folder.
_RESULTS, _DATASETS, _SENT = "results", "datasets", "sent"


def run_over_ssh(experiment: Experiment, broker: Broker, journal: Journal, run_folder: Path) -> None:
    inventory = inventory_of(experiment)
    placement = machines_by_host(inventory, experiment.network, experiment.appliances)
    with Fleet(inventory, placement.values(), experiment.entry.recovery.timeout) as fleet:
        hosts = RealHosts(experiment, fleet, placement)
        try:
            drive(experiment, broker, hosts, journal)
        except (Error, KeyboardInterrupt):
            with suppress(MachineError):  # The first failure is the one to tell.
                hosts.gather(run_folder)
            raise
        hosts.gather(run_folder)


class RealHosts:
    """The live driver's `Hosts`. Outputs and logs stay on the machines until `gather`."""

    def __init__(self, experiment: Experiment, fleet: Fleet, placement: Mapping[str, str]) -> None:
        self._experiment, self._fleet = experiment, fleet
        self._machine_of = {host: fleet.machines[name] for host, name in placement.items()}
        self._kept: list[StartAttempt] = []
        self._round_trips_s = fleet.round_trips_s(placement[site] for site in experiment.appliances)
        fleet.on_each(self._furnish)

    def _hosted_by(self, machine: Machine) -> list[str]:
        return [host for host, own in self._machine_of.items() if own is machine]

    def _furnish(self, machine: Machine) -> None:
        experiment = self._experiment
        machine.ask("make_folders", [f"{_RESULTS}/{LOGS}", f"{_RESULTS}/{OUTPUTS}", _SENT]).result()
        if experiment.entry.send:
            machine.upload(_SENT, walk_sent(experiment.folder, experiment.entry.send))
        for site in self._hosted_by(machine):
            for dataset in (dataset for dataset in experiment.datasets if site in dataset.sites):
                target, sizes = f"{_DATASETS}/{site}/{dataset.name}", real_sizes(experiment, dataset, site)
                if dataset.listing:
                    machine.upload(target, _own_files(dataset, sizes))
                else:
                    machine.ask("generate", target, sizes, experiment.has_commands).result()

    def work_folder(self, worker: str) -> str:
        return str(self._machine_of[worker].folder / "work")

    def start_folder(self, worker: str, asked: str) -> str:
        """The experiment's folder is stood in for by what was sent of it."""
        own, path = self._experiment.folder, Path(asked)
        return (
            str(self._machine_of[worker].folder / _SENT / path.relative_to(own)) if path.is_relative_to(own) else asked
        )

    def broker_socket(self) -> socket.socket:
        return socket.create_server(("127.0.0.1", 0))

    def start_agents(self, broker: Contact, services: Mapping[str, Service]) -> None:
        experiment, machine_of = self._experiment, self._machine_of

        def ports(host: str, count: int) -> Any:
            return machine_of[host].ask("reserve_ports", count, machine_of[host].settings.port_range).result()

        def peer(site: str) -> Peer:
            chirp, gridftp, cache = ports(site, 3)
            return Peer(
                machine_of[site].address, chirp, gridftp, cache, machine_of[site].settings.port_range, broker.secret
            )

        relay = Relay(machine_of[experiment.broker], broker.address)
        workers = [host for host in machine_of if host not in experiment.appliances and experiment.has_talks]
        layout = Layout(
            appliances={site: peer(site) for site in experiment.appliances},
            receivers={
                host: ReceiverAddress(machine_of[host].address, ports(host, 1)[0], broker.secret) for host in workers
            },
            broker=replace(broker, address=relay.address),
            scratch=lambda host: machine_of[host].folder,
            results=lambda host: machine_of[host].folder / _RESULTS,
            folder_of=lambda site, dataset: machine_of[site].folder / _DATASETS / site / dataset.name,
        )
        plans = plan_workers(experiment, layout)

        def start(machine: Machine) -> None:
            own = self._hosted_by(machine)
            appliances = [plan_appliance(experiment, layout, site) for site in own if site in layout.appliances]
            machine.tell("release_ports")
            machine.ask("start", appliances, [plan for plan in plans if plan.host in own]).result()

        self._fleet.on_each(start)

    def facts(self, congestion_controls: Mapping[str, str]) -> dict[str, Any]:
        machines = {
            name: each.facts | {"plays": self._hosted_by(each), "clock_error_s": each.clock.error_s(time.monotonic())}
            for name, each in self._fleet.machines.items()
        }
        sites = self._experiment.network.sites
        first = {name: self._machine_of.get(name) or self._machine_of.get(f"{name}-w0") for name in sites}
        return {
            "machines": machines,
            "congestion": ", ".join(sorted(set(congestion_controls.values()))),
            "broker_round_trip_s": self._machine_of[self._experiment.broker].clock.round_trip_s,
            "round_trips_s": {
                f"{site}>{other}": self._round_trips_s[self._machine_of[site].name, machine.name]
                for site in self._experiment.appliances
                for other, machine in first.items()
                if machine and other != site
            },
        }

    def clock_offset_s(self, host: str) -> float:
        return self._machine_of[host].clock.offset_s

    def make_output_folder(self, order: StartAttempt) -> None:
        """It is made before the job starts, since the order to start takes the same way."""
        self._machine_of[self._experiment.broker].tell(
            "make_folders", [f"{_RESULTS}/{OUTPUTS}/{job_files.folder_of(order)}"]
        )

    def keep_attempt(self, order: StartAttempt) -> None:
        renames = [(f"{_RESULTS}/{old}", f"{_RESULTS}/{new}") for old, new in job_files.output_renames(order)]
        self._machine_of[self._experiment.broker].tell("rename", renames)
        self._kept.append(order)

    def disturb(self, disturbance: Disturbance) -> None:
        raise TypeError(f"real machines cannot be made to do {disturbance}")

    def watch(self, on_failure: Callable[[Error], None]) -> None:
        for machine in self._fleet.machines.values():
            # Shielded, since the end of the event loop would cancel it.
            failed = asyncio.shield(asyncio.wrap_future(machine.failed))
            failed.add_done_callback(lambda done: None if done.cancelled() else on_failure(done.result()))

    def start_sampling(self, time_of: Callable[[float], float], record: Callable[[events.Event], None]) -> None:
        """A real link carries others' traffic too, and shows its counters to none of ours."""

    def stop_sampling(self) -> float:
        return 0.0

    def gather(self, run_folder: Path) -> None:
        files = JobFiles(run_folder)
        try:
            self._fleet.on_each(lambda machine: machine.download(_RESULTS, run_folder))
        finally:
            for order in self._kept:
                files.rename(job_files.log_renames(order))
            files.drop_unkept()


def _own_files(dataset: Dataset, wanted: Mapping[str, int]) -> Iterator[tuple[Path, str]]:
    listing = dataset.listing
    assert listing
    if listing.gathered is not None:
        yield from ((listing.gathered[name].resolve(), name) for name in wanted)
        return
    for path, name in walk_sent(listing.path, ["."]):
        if name in wanted or name not in listing.sizes:
            yield path, name
