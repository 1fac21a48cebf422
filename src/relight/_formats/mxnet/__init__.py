"""MXNet's models and optimizer states."""
