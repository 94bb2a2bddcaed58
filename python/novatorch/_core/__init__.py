"""The private modules behind the top-level names."""
