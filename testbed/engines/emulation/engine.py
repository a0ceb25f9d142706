"""The emulate engine: an experiment's hosts, made inside a seal."""

import asyncio
import os
import signal
import socket
import tempfile
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from agents.control import MOUNT_POINT, Contact
from agents.keeper.agent import KeeperSettings
from agents.pfs.settings import MountSettings
from agents.worker.agent import WorkerSettings
from testbed.broker.broker import Broker
from testbed.broker.commands import RunJob
from testbed.engines.emulation import plan
from testbed.engines.emulation.machine import foreign_cpu_s
from testbed.engines.emulation.planning import plan_network
from testbed.engines.emulation.seal import Seal
from testbed.engines.emulation.storage import prepare_appliances
from testbed.engines.journal import Journal
from testbed.engines.live.driver import drive
from testbed.engines.live.job_files import JobFiles, spool_of
from testbed.model import events
from testbed.model.errors import Error, MachineError
from testbed.model.experiment import REMEMBER_ATTRIBUTES_S, Experiment
from testbed.model.host_names import broker_name
from testbed.policies.service import Service


def emulate(experiment: Experiment, broker: Broker, journal: Journal, run_folder: Path) -> None:
    folder = run_folder.absolute()
    with Seal(plan_network(experiment), folder / "scratch") as seal:
        drive(experiment, broker, EmulatedHosts(experiment, seal, folder), journal)
    JobFiles(folder).drop_unkept()


def prompt(experiment: Experiment) -> bool:
    """Bring the grid up and give Mininet's prompt. Returns whether every command succeeded."""
    network_plan = plan_network(experiment)
    with Seal(network_plan, Path(tempfile.mkdtemp(prefix="testbed-")), interactive=True) as seal:
        hosts = EmulatedHosts(experiment, seal, seal.scratch)
        seal.ask(hosts.agents(None, fill=True))
        before = signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the prompt's command.
        try:
            return bool(seal.ask(plan.Prompt(), patience_s=None))
        finally:
            signal.signal(signal.SIGINT, before)


class EmulatedHosts:
    """The live driver's `Hosts`. Logs and outputs go straight to their places in `folder`."""

    def __init__(self, experiment: Experiment, seal: Seal, folder: Path) -> None:
        self._experiment, self._seal = experiment, seal
        self._files = JobFiles(folder)
        self.work_folder = str(seal.scratch / "work")

    def agents(self, broker: Contact | None, *, fill: bool) -> plan.StartAgents:
        """Without a broker, the hosts get their storage but no workers."""
        experiment, scratch = self._experiment, self._seal.scratch
        real_bytes, sites = experiment.scale.real_bytes, experiment.network.sites
        appliances = {site: self._seal.address_of(site) for site in experiment.appliances}
        self._keepers = {
            site: KeeperSettings(
                site,
                str(scratch / "keepers" / site),
                appliances,
                real_bytes(sites[site].site_cache_bytes),
                plan.PATIENCE_S,
                broker,
            )
            for site in appliances
        }
        cacheable = frozenset(dataset.name for dataset in experiment.datasets if dataset.cacheable)
        uncached = frozenset(dataset.name for dataset in experiment.datasets) - cacheable
        workers = []
        for site in sites.values():
            for host in site.worker_names:
                mount = MountSettings(
                    mount_point=MOUNT_POINT,
                    hosts=appliances,
                    logins=("address",),
                    patience_s=plan.PATIENCE_S,
                    unchanging=cacheable,
                    uncached=uncached,
                    site_cache=site.name if site.site_cache_bytes else None,
                    cache_folder=str(scratch / "caches" / host),
                    cache_bytes=real_bytes(site.worker_cache_bytes),
                    remember_attributes_s=experiment.scale.real_s(REMEMBER_ATTRIBUTES_S),
                )
                worker = WorkerSettings(host, broker, str(self._files.logs)) if broker else None
                workers.append(plan.WorkerPlan(host, mount, worker, experiment.has_talks))
        prepared = prepare_appliances(experiment, scratch, self._files.outputs, self._keepers, fill=fill)
        return plan.StartAgents(prepared, workers)

    def broker_socket(self) -> socket.socket:
        host = broker_name(self._experiment.broker)
        listener = self._seal.socket_on(host)
        listener.bind((self._seal.address_of(host), 0))
        return listener

    def start_agents(self, broker: Contact, services: Mapping[str, Service]) -> None:
        experiment = self._experiment
        self._seal.ask(self.agents(broker, fill=experiment.has_commands))
        if services:
            self._seal.ask(plan.StartServices(services, broker_name(experiment.broker), broker, experiment.scale.time))

    def facts(self) -> dict[str, Any]:
        network = self._seal.plan
        return {
            "rate_by": "tbf",
            **asdict(self._seal.built),
            "root": os.geteuid() == 0,
            "window_real_bytes": network.window_bytes,
            "socket_buffer_real_bytes": network.socket_buffer_bytes,
            "real_links": {
                f"{site.name}>{port.peer}": asdict(port.impairment) | (asdict(port.limit) if port.limit else {})
                for site in network.sites.values()
                for port in site.ports
            },
        }

    def make_output_folder(self, run: RunJob) -> None:
        if run.spool:
            (self._keepers[run.spool].shown_folder / spool_of(run)).mkdir(parents=True)
        else:
            self._files.make_output_folder(run)

    def keep_attempt(self, run: RunJob) -> None:
        self._files.keep(run)

    def watch(self, on_failure: Callable[[Error], None]) -> None:
        def on_readable() -> None:
            try:
                self._record_sample(self._seal.receive())
            except MachineError as error:
                asyncio.get_running_loop().remove_reader(self._seal.channel)
                on_failure(error)

        asyncio.get_running_loop().add_reader(self._seal.channel, on_readable)

    def start_sampling(self, time_of: Callable[[float], float], record: Callable[[events.Event], None]) -> None:
        self._time_of, self._record = time_of, record
        self._foreign_at_start_s, self._sampling_since = foreign_cpu_s(), time.monotonic()
        self._seal.ask(plan.StartSampling())

    def stop_sampling(self) -> float:
        asyncio.get_running_loop().remove_reader(self._seal.channel)
        with suppress(MachineError):  # It has failed, and the run already says so.
            self._seal.tell(plan.StopSampling())
            while not (sample := self._seal.receive()).last:
                self._record_sample(sample)
            self._record_sample(sample)
        return max(0.0, foreign_cpu_s() - self._foreign_at_start_s) / (time.monotonic() - self._sampling_since)

    def _record_sample(self, sample: plan.Sample) -> None:
        scale = self._experiment.scale
        t, interval_s = self._time_of(sample.at), sample.interval_s * scale.time
        if sample.sent_bytes:
            sent_bytes = {link: round(count * scale.data) for link, count in sample.sent_bytes.items()}
            self._record(events.LinksSampled(t, interval_s, sent_bytes))
        self._record(
            events.MachineSampled(
                t,
                interval_s,
                busy_cores=sample.busy_cpu_s / sample.interval_s,
                saturated_share=sample.saturated_s / sample.interval_s,
                frames=sample.frames,
                lateness_real_s=sample.lateness_s,
                stray_drops=sample.stray_drops,
            )
        )
