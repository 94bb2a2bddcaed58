"""What `novatorch run` puts on PYTHONPATH."""
