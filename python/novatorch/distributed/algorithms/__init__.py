"""Wrappers that distributed training is often combined with."""
