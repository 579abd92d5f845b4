//! Starts the real servers that Seawall's tests and benchmarks run against.
