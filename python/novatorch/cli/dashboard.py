"""Serve a page that shows this user's training runs, live."""

from __future__ import annotations

import argparse
from pathlib import Path

from novatorch._core._run_log import runs_folder
from novatorch.cli import CommandError


def _port(text: str) -> int:
    if not text.isdecimal() or int(text) > 65535:
        raise argparse.ArgumentTypeError(f"{text!r} is not a port from 0 to 65535")
    return int(text)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declares where it listens."""
    add = parser.add_argument
    add("--port", type=_port, default=8000, help="0 takes a free one (default: 8000)")
    add("--host", default="127.0.0.1", help="any but loopback needs a token (default: 127.0.0.1)")
    add("--token", action="store_true", help="demand a token on loopback too, for a shared machine")


def run(options: argparse.Namespace) -> None:
    """Serves until it is interrupted."""
    import secrets
    import socket

    try:
        import uvicorn
        import websockets  # noqa: F401 (without it, uvicorn would only refuse the live connection)

        from novatorch.dashboard.guard import is_loopback
        from novatorch.dashboard.server import make_app
    except ImportError as error:
        raise CommandError(
            f'{error.name} is missing; run `pip install "novatorch[dashboard]"`'
        ) from error

    family = socket.AF_INET6 if ":" in options.host else socket.AF_INET
    try:
        listener = socket.create_server((options.host, options.port), family=family)
    except OSError as error:
        raise CommandError(
            f"cannot listen on port {options.port} of {options.host}: {error.strerror}; "
            "pass another --port or --host"
        ) from error
    address, port = listener.getsockname()[:2]
    token = secrets.token_urlsafe(24) if options.token or not is_loopback(address) else None
    name = socket.gethostname() if address in ("0.0.0.0", "::") else address
    place = f"[{name}]:{port}" if ":" in name else f"{name}:{port}"
    print(f"The runs in {runs_folder()} are shown at", flush=True)
    print(f"http://{place}/{f'?token={token}' if token else ''}", flush=True)
    app = make_app(Path(runs_folder()), token)
    config = uvicorn.Config(
        app, log_level="warning", ws_max_size=1 << 16, timeout_graceful_shutdown=1
    )
    uvicorn.Server(config).run([listener])
