"""Training data: records, tables and images."""
