"""One experiment for each kind of fault. Both engines must give these outcomes, the simulator more exactly."""

GRID = """
topology:
  sites:
    home: {storage: 1 GB}
    near: {storage: 1 GB}
    far: {storage: 1 GB}
    work: {workers: 2}
  links:
    - {between: [home, work], rate: 100 Mbit/s, rtt: 4 ms}
    - {between: [near, work], rate: 8.365 Mbit/s, rtt: 4 ms}
    - {between: [far, work], rate: 4.182 Mbit/s, rtt: 8 ms}
datasets: {both: {at: [near, far], size: 1 MB}, only: {at: near, size: 1 MB}}
allocator: round-robin
recovery: {timeout: 1 s}
"""  # near carries 1 MB of a file in a second, and far in two.


def experiment(jobs, *events):
    return f"{GRID}jobs: [{jobs}]\nevents: [{', '.join(events)}]\n"


READ, ONLY = "{name: j, reads: both/0}", "{name: j, reads: only/0}"
COMPUTE = "{name: j, compute: 1 s, writes: 1 kB}"

# The experiment, when job j ends, and after how many attempts.
RECOVERIES = {
    "rate change": (experiment(ONLY, "{at: 0.5 s, link: [near, work], set: {rate: 4.182 Mbit/s}}"), 1.55, 1),
    "traffic": (experiment(ONLY, "{at: 0 s, traffic: [near, work], rate: 2.79 Mbit/s}"), 1.55, 1),
    "killed worker": (experiment(COMPUTE, "{at: 0.5 s, kill: work-w0}"), 1.55, 2),
    "restarted workers": (experiment(COMPUTE, "{at: 0.5 s, kill: work-w*, for: 0.5 s}"), 2.05, 2),
    "frozen worker": (experiment(COMPUTE, "{at: 0.5 s, freeze: work-w0}"), 2.5, 2),
    "briefly frozen worker": (
        experiment(COMPUTE, "{at: 0.3 s, freeze: work-w0}", "{at: 0.9 s, thaw: work-w0}"),
        1.65,
        1,
    ),
    "partition": (experiment(COMPUTE, "{at: 0.3 s, partition: work}", "{at: 1.8 s, heal: work}"), 2.9, 2),
    "killed replica": (experiment(READ, "{at: 0.5 s, kill: near}"), 1.65, 1),
    "frozen replica": (experiment(READ, "{at: 0.5 s, freeze: near}"), 2.65, 1),
    "restarted appliance": (experiment(ONLY, "{at: 0.5 s, kill: near, for: 0.5 s}"), 1.6, 1),
}
LAST_COPY = experiment(
    f"{ONLY}, {{name: later, submit: 2 s, reads: only/0}}, {{name: spared, submit: 2 s, reads: both/0}}",
    "{at: 0.5 s, kill: near}",
)
