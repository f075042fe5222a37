"""Benchmarks: data loaders, peers, the simulator and the current results. Run `python -m benchmarks --help`."""
