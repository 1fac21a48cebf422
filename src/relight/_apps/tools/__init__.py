"""What Relight adds to MXNet and SINGA. Unlike the engine, these modules may import the front ends."""
