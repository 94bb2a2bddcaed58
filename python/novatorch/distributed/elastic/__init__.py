"""The errors of a job that `torchrun` started. Jobs here have a fixed size."""
