"""novatorch does not export to ONNX. Many training scripts import this and export only if asked."""


def is_in_onnx_export() -> bool:
    """Always False."""
    return False
