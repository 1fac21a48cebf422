"""What gradient rules and compiler passes are written with."""
