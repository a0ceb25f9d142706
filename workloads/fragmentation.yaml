# Advance reservations of random workflows, after Gehr and Schneider, "Measuring Fragmentation of Two-Dimensional
# Resources Applied to Advance Reservation Grid Scheduling". Workflows are booked and not run; the generator's defaults
# are the paper's. About ten minutes. For our own placement beside theirs:
#   testbed run fragmentation --set "vary.allocator.placement=[earliest, least-fragmenting]" --set "expect=[]"
engine: simulate

topology:
  sites:
    a: {workers: 1, cpus: 512}
    b: {workers: 2, cpus: 256}
    c: {workers: 2, cpus: 128}
    d: {workers: 1, cpus: 96}
    e: {workers: 2, cpus: 32}
  links:
    - {between: [a, b], rate: unlimited}
    - {between: [a, c], rate: unlimited}
    - {between: [a, d], rate: unlimited}
    - {between: [a, e], rate: unlimited}

jobs:
  - {name: workflow, count: 100000, generate: {}, book_only: true}

allocator: {name: reservations, slot: 10 s, margin: 0 %, skip: 100, sample_every: [2, 6]}
repeats: 4

expect:
  - {metric: half_load_fragmentation_p1, at_least: 0.12, at_most: 0.22, source: "the paper: 0.20"}
  - {metric: half_load_fragmentation_p99, at_least: 0.42, at_most: 0.52, source: "the paper: 0.50"}
  - {metric: half_load_rejection_ratio, at_least: 23 %, at_most: 33 %, source: "the paper: 18% to 40%"}
  - {metric: half_load_rejection_slope, at_least: 0.15, at_most: 0.55, source: "the paper's 0.73 does not reproduce"}
  - {metric: least_rejection_step, at_least: -0.01, source: "the paper: rejection grows with utilization"}
