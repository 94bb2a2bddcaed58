"""Settings of PyTorch's tracer. Any may be assigned; they are hints about speed, and ignored."""

suppress_errors = False
cache_size_limit = recompile_limit = 8
