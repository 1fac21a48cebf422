"""The interceptors that look at a running program: the profiler, the anomaly detector and monitors."""
