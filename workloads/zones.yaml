# Zonal schedulers beside one that knows every node, after Prabhakar, Ribbens and Bora, "Multifaceted Web Services". The
# paper has no measurements, so the experiment is ours. The small grid is emulated, and all of them are simulated.
topology:
  sites:
    home: {workers: 4, storage: 10 GB, lan: 100 Mbit/s}
    core: {}
    near: {copies: 1, workers: 8, speed: {uniform: [1, 2]}, lan: 100 Mbit/s}
    far: {copies: 2, workers: 8, speed: {uniform: [1, 3]}, lan: 200 Mbit/s}
  links:
    - {between: [home, core], rate: 100 Mbit/s, rtt: 10 ms}
    - {between: [near, core], rate: 50 Mbit/s, rtt: 20 ms}
    - {between: [far, core], rate: 20 Mbit/s, rtt: 90 ms}

jobs:
  - name: application
    count: 16
    compute: 4 s
    estimate: 4 s
    talks: {teams_of: 4, within: 1 MB, between: 10 kB}

allocator: {name: zonal}

vary:
  grid:
    - {label: 4-small-emulated, set: {}}
    - {label: 4-small, set: {engine: simulate}}
    - label: "4"
      set: &large
        engine: simulate
        topology.sites.*.workers: 64
        jobs.application.count: 256
        jobs.application.talks.teams_of: 8
    - {label: "64", set: {<<: *large, topology.sites.near.copies: 31, topology.sites.far.copies: 32}}
    - {label: "1024", set: {<<: *large, topology.sites.near.copies: 511, topology.sites.far.copies: 512}}
  allocator.flat: [{label: flat, value: true}, {label: zoned, value: false}]

expect:
  - {metric: evaluations, of: {grid: "4", allocator.flat: flat}, over: zoned, value: 4.0, within: 2 %, source: arithmetic}
  - {metric: evaluations, of: {grid: "64", allocator.flat: flat}, over: zoned, value: 56.9, within: 2 %, source: arithmetic}
  - {metric: evaluations, of: {grid: "1024", allocator.flat: flat}, over: zoned, value: 341, within: 2 %, source: arithmetic}
