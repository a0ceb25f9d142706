"""The package works away from its checkout. Dependencies come from this environment, so no index is needed."""

import os
import shutil
import subprocess
import sys

import pytest

from tests.support import REPOSITORY, Results

pytestmark = pytest.mark.slow

PIP = [sys.executable, "-m", "pip", "--quiet"]
OFFLINE = ["--no-deps", "--no-build-isolation", "--no-index"]


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_runs_a_bundled_experiment_by_name(emulator, tmp_path, source):
    clone, installed = tmp_path / "clone", tmp_path / "installed"
    shutil.copytree(REPOSITORY, clone, ignore=shutil.ignore_patterns(".*", "__pycache__", "runs"))
    if source == "wheel":
        subprocess.run([*PIP, "wheel", *OFFLINE, "--wheel-dir", tmp_path, clone], check=True)
        (requirement,) = tmp_path.glob("*.whl")
    else:
        git = ["git", "-c", "user.name=test", "-c", "user.email=test@localhost", "-c", "commit.gpgsign=false"]
        for step in (["init"], ["add", "."], ["commit", "--message", "test"]):
            subprocess.run([*git, *step], cwd=clone, check=True, capture_output=True)
        requirement = f"git+file://{clone}"
    subprocess.run([*PIP, "install", *OFFLINE, "--target", installed, requirement], check=True)
    shutil.rmtree(clone)

    def testbed(*arguments):
        environment = os.environ | {"PYTHONPATH": str(installed)}
        return subprocess.check_output(
            [installed / "bin/testbed", *arguments], cwd=tmp_path, env=environment, text=True
        )

    assert testbed("check", "hello").startswith(str(installed))
    testbed("run", "hello")
    (folder,) = tmp_path.glob("results/hello-*")
    results = Results(folder)
    assert results.output_of("near") == results.output_of("far") != ""
