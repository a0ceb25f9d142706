import itertools
import os
import textwrap
from pathlib import Path

import hypothesis
import pytest

from testbed.engines.emulation import machine
from testbed.formats.experiment.study import Study
from testbed.model.errors import MachineError
from tests.lab import Lab
from tests.simulated import Simulated

hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
hypothesis.settings.load_profile("seeded")


@pytest.fixture
def write(tmp_path):
    def write(text, name="experiment.yaml"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text).lstrip("\n"))
        return path

    return write


@pytest.fixture
def load(write):
    def load(text, *settings):
        study = Study(write(text), settings)
        return study.experiment(study.runs[0])

    return load


@pytest.fixture
def corpus():
    if "TESTBED_CORPUS" not in os.environ:
        pytest.skip("TESTBED_CORPUS does not name a folder of public traces and topologies")
    return Path(os.environ["TESTBED_CORPUS"])


@pytest.fixture(scope="session")
def emulator():
    try:
        machine.require()
    except MachineError as error:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(str(error))


@pytest.fixture
def simulate(write, tmp_path):
    numbers = itertools.count()

    def simulate(text, *settings):
        return Simulated(text if isinstance(text, Path) else write(text), settings, tmp_path / f"run{next(numbers)}")

    return simulate


@pytest.fixture
def lab(tmp_path):
    with Lab(tmp_path) as lab:
        yield lab
