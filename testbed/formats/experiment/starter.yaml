# An experiment: a network, the data on it, and jobs.
#   testbed check FILE                    says what it holds, or what is wrong
#   testbed run FILE                      runs it on an emulated network, and writes a report
#   testbed run FILE --engine simulate    models it instead, in a moment

topology:
  sites:
    centre: {storage: 10 GB}
    campus: {workers: 4, worker_cache: 100 MB}
  links:
    - {between: [centre, campus], rate: 100 Mbit/s, rtt: 40 ms}

datasets:
  events: {at: centre, files: 10, size: 2 MB}
  # mine: {at: centre, from: ./data}      # a folder of yours, seen by jobs as /chirp/centre/mine

jobs:
  - name: scan
    count: 20
    reads: {dataset: events, per_job: 1}
    compute: {uniform: [0.2 s, 0.6 s]}
    writes: 100 kB
  # - {name: hash, each: events, command: "sha256sum {file}"}    # a real program for each file
  # - {from: jobs.csv}                                           # a table, a trace or a workflow

# Every combination is run. `testbed list` names the policies; your own is FILE.py:CLASS.
vary:
  allocator: [random, load-balancing]
repeats: 1    # With more, the report says whether a difference is significant.
