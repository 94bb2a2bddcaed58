"""The error of a checkpoint."""


class CheckpointException(RuntimeError):
    """A checkpoint could not be written, or does not hold what was asked for."""
