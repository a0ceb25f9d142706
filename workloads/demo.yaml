# 40 analysis jobs on three sites, with all their data at one. Which allocator finishes first?
topology: ../topologies/three_sites.py
datasets:
  events: {at: bologna, files: 12, size: 2 MB}
jobs:
  - name: scan
    count: 40
    every: 50 ms
    reads: {dataset: events, per_job: 1, zipf: 0.7}
    compute: 0.6 s
    writes: 50 kB
vary:
  allocator: [random, round-robin, load-balancing]
