# A real program reads 8 MB twice: beside the data, and from across the Atlantic.
topology: ../topologies/three_sites.py
datasets:
  events: {at: bologna, size: 8 MB}
jobs:
  - {name: near, site: bologna, command: sha256sum /chirp/bologna/events/0}
  - {name: far, site: madison, command: sha256sum /chirp/bologna/events/0}
