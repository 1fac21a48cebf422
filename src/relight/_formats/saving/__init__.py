"""Opening files, and saving so that a failure loses nothing."""
