"""Passes: functions from a graph to a new graph."""
