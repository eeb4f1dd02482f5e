"""The workloads and baselines of `fastcf bench`."""
