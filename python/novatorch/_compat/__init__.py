"""What makes novatorch answer to the name `torch`, and PyTorch's private names."""
