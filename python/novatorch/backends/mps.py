"""Apple's GPUs, which programs ask about and novatorch does not use."""


def is_available() -> bool:
    return False


def is_built() -> bool:
    return False
