# cache_aware.yaml at a sixteenth of its size, with three more allocators. The catalogue is smaller, so more reads
# hit, and only the order and the ratios carry over.
engine: simulate
ideal_links: true
records: jobs
warm_up: 50 %

topology:
  sites:
    grid: {workers: 256, lan: 1024 kbit/s, worker_cache: 10 GB, storage: 10 TB, storage_rate: unlimited}

datasets:
  items: {at: grid, files: 67200, size: {log_normal: {median: 5997 kB, sigma: 0.01826}}}

jobs:
  - name: job
    count: 62500
    every: {hyper_exponential: [{share: 3.46 %, mean: 522.9 s}, {share: 96.54 %, mean: 28.07 s}]}
    compute: {log_uniform: [8.69 s, 71052 s]}
    reads: {dataset: items, per_job: [1, 5], zipf: 0.7}

vary:
  allocator:
    [random, round-robin, load-balancing, resource-partitioning, data-partitioning, data-partitioning-all-items, asjs, earliest-finish]

expect:
  - {metric: mean_overhead_s, order: [data-partitioning, load-balancing, round-robin, random], source: the paper}
  - {metric: mean_overhead_s, of: data-partitioning, over: load-balancing, at_least: 0.79, at_most: 0.86}
  - {metric: mean_overhead_s, of: resource-partitioning, over: load-balancing, at_least: 0.95, at_most: 1.01}
  - {metric: mean_overhead_s, order: [data-partitioning-all-items, data-partitioning]}
