"""Serve language models with the OpenAI API.

Each MODEL is what `novatorch generate` takes, and is served under the name given here.
"""

from __future__ import annotations

import argparse
import gc
import math
import os
import signal
import sys
from contextlib import ExitStack

import novatorch
from novatorch.cli import CommandError
from novatorch.cli._listening import BACKLOG, add_address, listen, url_of
from novatorch.cli.generate import add_loading_arguments

# A model's thread needs Python's lock once in each step, and must not wait long for it.
SWITCH_SECONDS = 5e-4


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive whole number")
    return int(text)


def _gibibytes(text: str) -> int:
    if not 0 < float(text) < math.inf:
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive number")
    return int(float(text) * 2**30)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("models", metavar="MODEL", nargs="+")
    add_address(parser, "an API key")
    add("--api-key", metavar="KEY", help="demand this key (default: NOVATORCH_API_KEY)")
    add_loading_arguments(parser)
    add(
        "--memory",
        type=_gibibytes,
        metavar="GIB",
        help="each model's budget (default: a share of what is free)",
    )
    add("--max-length", type=_count, metavar="N", help="tokens of a text (default: the context)")
    add(
        "--max-requests",
        type=_count,
        metavar="N",
        help="that run at once (default: 512, or 32 on the CPU)",
    )
    add(
        "--max-queue",
        type=_count,
        default=4096,
        metavar="N",
        help="requests that a model holds in all (default: 4096)",
    )
    add("--deterministic", action="store_true", help="make results independent of the batch")


def _allow_many_connections() -> None:
    if sys.platform == "win32":  # which has no such limit
        return
    import resource

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 1 << 16)), hard))


def run(options: argparse.Namespace) -> None:
    """Serves until it is interrupted, and then lets running requests finish."""
    import importlib.util
    import secrets
    from concurrent.futures import ThreadPoolExecutor

    from novatorch.serve.worker import Worker, share_memory

    if len(set(options.models)) < len(options.models):
        raise CommandError("a model is named twice")
    for package in "fastapi", "uvicorn", "tokenizers":
        if not importlib.util.find_spec(package):
            raise CommandError(f'{package} is missing; run `pip install "novatorch[serve]"`')
    from novatorch.dashboard.guard import is_loopback

    novatorch.seed()
    novatorch.use_deterministic_algorithms(options.deterministic)
    sys.setswitchinterval(SWITCH_SECONDS)
    _allow_many_connections()
    with ExitStack() as stack:
        listener = stack.enter_context(listen(options))
        key = options.api_key or os.environ.get("NOVATORCH_API_KEY") or None
        if key is None and not is_loopback(listener.getsockname()[0]):
            key = secrets.token_urlsafe(24)
            print(f"Requests must bring the API key {key}", flush=True)
        # These take as long to import as a small model takes to load.
        importer = stack.enter_context(ThreadPoolExecutor(1))
        modules = importer.map(importlib.import_module, ["uvicorn", "novatorch.serve.app"])
        workers = {}
        try:
            for name, (folder, share) in share_memory(options.models, options.device).items():
                workers[name] = stack.enter_context(
                    Worker(name, folder, options.memory or share, options)
                )
                print(f"{name}: {workers[name].describe()}", flush=True)
        except (OSError, ValueError, RuntimeError, ImportError) as error:
            raise CommandError(str(error)) from None
        uvicorn, routes = modules
        print(f"Serving at {url_of(listener)}/v1", flush=True)
        gc.freeze()  # or each full collection would walk all modules, and stall the models
        signal.signal(signal.SIGTERM, lambda *_: None)  # uvicorn raises it again when it has ended
        app = routes.make_app(workers, key, options.max_queue)
        config = uvicorn.Config(
            app, log_level="warning", backlog=BACKLOG, ws="none", proxy_headers=False
        )
        uvicorn.Server(config).run([listener])
