"""`testbed doctor`."""

import os

from testbed.cli.output import BAD_INPUT, print_table
from testbed.engines.emulation import machine


def examine() -> int:
    requirements = machine.requirements()
    rows = [(item.name, "yes" if item.met else "NO", "" if item.met else item.remedy) for item in requirements]
    able = all(item.met for item in requirements)
    if able:
        netem = machine.has_queueing_discipline("netem")
        rows.append(
            (
                "netem (optional)",
                "yes" if netem else "no",
                "" if netem else "the delay line stands in; sudo modprobe sch_netem",
            )
        )
    for item in machine.openflow_requirements():
        rows.append((f"{item.name} (for OpenFlow)", "yes" if item.met else "no", "" if item.met else item.remedy))
    print_table(("need", "here", "to mend it"), rows, text_columns=(0, 1, 2))
    if not able:
        print(
            "\nThis machine cannot emulate yet. `--engine simulate`, `testbed check` and `testbed report` work anyway."
        )
        return BAD_INPUT
    print(
        f"\nThis machine can emulate, as {'root' if os.geteuid() == 0 else 'an ordinary user'}, on "
        f"{len(os.sched_getaffinity(0))} cores. TCP congestion controls: {', '.join(machine.congestion_controls())}."
    )
    return 0
