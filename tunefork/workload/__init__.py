"""Tuning all the sizes of a `Workload` in one search."""
