"""Tests of reading HTCondor submit files."""

import subprocess

import pytest

from testbed.formats.jobs.submit import read_submit
from testbed.model.errors import InputError
from testbed.model.resolved import commands

HEAD = "executable = /usr/bin/printf\ntransfer_executable = false\n"


def printed(job):
    command = commands.fill(job.command.template, {}, {"Name": "a b"})
    return subprocess.run(command, shell=True, capture_output=True, text=True, check=True).stdout


@pytest.mark.parametrize(
    ("text", "outputs"),
    [
        (
            "arguments = [%s] one\t$(Process) {index} $HOME;ls\nqueue 2",
            [f"[one][{n}][{{index}}][$HOME;ls]" for n in "01"],
        ),
        (
            """arguments = "[%s] 'two words' 'it''s' ""quoted"" '' x$$(Name)y"\nqueue""",
            ['[two words][it\'s]["quoted"][][xa by]'],
        ),
        ("A = 1\nA = $(A)2\nArguments = [%s] $(a) \\\n # between\n $(none:3) $(DOLLAR)(A)\nQUEUE", ["[12][3][$(A)]"]),
        ("arguments = %s-%s $(x) $(Step)\nqueue 2 x in (a, b)", ["a-0", "a-1", "b-0", "b-1"]),
        ("arguments = \"%s/%s $(x) '$(y)'\"\nqueue x, y from (\n  1, a b\n# no\n  2 c\n)", ["1/a b", "2/c"]),
        ("arguments = $(Item)\nqueue from list.txt\nqueue matching files *.dat", ["first", "second", "a.dat", "b.dat"]),
        ("arguments = early\nqueue\narguments = late\nqueue 1\nqueue 0", ["early", "late"]),
    ],
)
def test_arguments_macros_and_queues(write, text, outputs):
    for name in ("b.dat", "a.dat", "c.dat/inner"):
        write("", name)
    write("first\r\n\r\nsecond", "list.txt")
    assert [printed(job) for job in read_submit(write(HEAD + text, "job.sub")).jobs] == outputs


def test_ads_files_and_what_is_not_supported(write):
    for name in ("run.sh", "in/a.txt"):
        write("12345", name)
    text = """
        executable = run.sh
        initialdir = in
        transfer_input_files = a.txt, osdf:///far/away
        request_cpus = 2
        request_memory = 2 GB
        +Project = "cms"
        MY.Size = 3
        requirements = OpSys == "$(os)"
        rank = Speed
        environment = "A=1 B='x y'"
        queue
    """
    trace = read_submit(write(text, "job.sub"))
    (job,) = trace.jobs
    assert (job.cpus, job.command.env, job.ad.requirements, job.ad.rank) == (
        2,
        {"A": "1", "B": "x y"},
        'OpSys == ""',
        "Speed",
    )
    assert job.ad.attributes == {"cmd": '"run.sh"', "project": '"cms"', "size": "3"}
    assert trace.datasets["job-inputs"].sizes == {"0/run.sh": 5, "1/a.txt": 5}
    assert [note.rpartition(": ")[2] for note in trace.notes] == ["request_memory", "os", "osdf:///far/away"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("include command : touch ran\nqueue", ":3: include is not supported"),
        ("include : touch ran |\nqueue", ":3: include is not supported"),
        ("queue x from touch ran |", ":3: this would run a command"),
        ("if defined x\nqueue", ":3: if is not supported"),
        ("arguments = $ENV(HOME)\nqueue", ":3: $ENV() is not supported"),
        ("a = $(b)\nb = $(a)$(a)\narguments = $(a)\nqueue", ":5: its macros refer to each other"),
        ("universe = parallel\nqueue", ":3: universe: the parallel universe is not supported"),
        ("requirements = a = b\nqueue", ":3: requirements: 'a = b' is not a ClassAd expression"),
        ('arguments = "it\'s"\nqueue', ":3: arguments: a quote is not closed"),
        ("queue 99999999999", ":3: a submit file may queue at most"),
        ("queue x from (\na", ":3: this list of items never ends"),
        ("queue x from absent.txt", ":3: cannot read"),
        ("", "queues no job"),
    ],
)
def test_what_cannot_be_read_is_named_and_nothing_is_run(write, tmp_path, monkeypatch, text, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError) as raised:
        read_submit(write(HEAD + text, "job.sub"))
    assert message in str(raised.value)
    assert not (tmp_path / "ran").exists()


def test_public_submit_files(corpus):
    traces = {
        name: read_submit(corpus / "submit" / name)
        for name in ("chtc-llm.sub", "dollardollar.sub", "stashcache-test.sub", "tutorial02.submit")
    }
    assert [len(trace.jobs) for trace in traces.values()] == [1] * 4
    assert traces["chtc-llm.sub"].jobs[0].ad.requirements == "(Target.CUDADriverVersion >= 10.1)"
    assert traces["dollardollar.sub"].jobs[0].command.env["WONTBE"] == "$$(wontbethere:/be/here/now)"
    with pytest.raises(InputError, match=r"station_list\.txt"):
        read_submit(corpus / "submit/pelican-osdf.sub")
