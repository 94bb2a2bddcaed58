"""What makes novatorch answer to the name `torch`, and the names that libraries expect of it."""
