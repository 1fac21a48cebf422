"""A template for each operator, by subject. `registry` says how one is written."""
