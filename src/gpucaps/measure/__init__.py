"""Running real kernels and workloads: selftest and compare."""
