"""What `novatorch run` puts on PYTHONPATH, and `novatorch replace-torch` installs."""
