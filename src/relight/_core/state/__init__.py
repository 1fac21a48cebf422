"""What a call depends on beside its arguments: the thread's modes, random streams and GPU settings."""
