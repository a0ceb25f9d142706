"""What a newcomer meets first: `testbed init`, the JSON Schema, `testbed list` and the shell's completion."""

import json
import os

import jsonschema
import pytest

from testbed.formats.experiment import bundled
from testbed.formats.experiment.json_schema import json_schema
from testbed.formats.files.yaml_file import YamlFile, parse_yaml
from tests.chaos import chaotic
from tests.support import cli


@pytest.mark.slow
def test_init_writes_an_experiment_that_fits_its_schema_and_never_overwrites(tmp_path, simulate):
    cli("init", cwd=tmp_path)
    path = tmp_path / "experiment.yaml"
    schema = json.loads((tmp_path / "testbed.schema.json").read_text())
    assert schema == json.loads(cli("schema").stdout)
    jsonschema.validate(YamlFile(path).content, schema)
    assert simulate(path).metrics["jobs_done"] == 20
    assert "never overwritten" in cli("init", path, status=2).stderr


def test_the_schema_takes_all_that_is_bundled_and_random_experiments():
    jsonschema.Draft202012Validator.check_schema(schema := json_schema())
    documents = [YamlFile(path).content for path in bundled.experiments()]
    for document in documents + [json.loads(chaotic(seed, commands=True)[0]) for seed in range(20)]:
        jsonschema.Draft202012Validator(schema).validate(document)


@pytest.mark.parametrize(
    "mistake", ["job: []", "jobs: [{compute: 5}]", "jobs: [{cuont: 1}]", "engine: dream", "fabric: nylon"]
)
def test_the_schema_marks_a_mistake(mistake):
    assert not jsonschema.Draft202012Validator(json_schema()).is_valid(parse_yaml(f"topology: net.yaml\n{mistake}", ""))


def test_list_names_policies_with_their_options_and_what_is_bundled():
    lines = {line.split()[0]: line for line in cli("list").stdout.splitlines() if line.strip()}
    assert "cutoff" in lines["data-partitioning"]
    assert "40 analysis jobs" in lines["demo"]
    assert {"lru", "three_sites"} <= lines.keys()


@pytest.mark.parametrize(
    ("typed", "offered"),
    [("pr", ["probe"]), ("run de", ["demo"]), ("run x --engine s", ["simulate", "ssh"]), ("run x --cl", ["--cluster"])],
)
def test_the_shell_completes_commands_flags_and_names(tmp_path, typed, offered):
    asking = {
        "_TESTBED_COMPLETE": "complete_bash",
        "COMP_WORDS": f"testbed {typed}",
        "COMP_CWORD": str(len(typed.split())),
    }
    assert cli(env=os.environ | asking, cwd=tmp_path).stdout.split() == offered
