"""Serve a page that shows this user's training runs, live."""

from __future__ import annotations

import argparse
from pathlib import Path

from novatorch._core._run_log import runs_folder
from novatorch.cli import CommandError
from novatorch.cli._listening import add_address, listen, url_of


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Declares where it listens."""
    add_address(parser, "a token")
    add = parser.add_argument
    add("--token", action="store_true", help="demand a token on loopback too, for a shared machine")


def run(options: argparse.Namespace) -> None:
    """Serves until it is interrupted."""
    import secrets

    try:
        import uvicorn
        import websockets  # noqa: F401 (without it, uvicorn would only refuse the live connection)

        from novatorch.dashboard.guard import is_loopback
        from novatorch.dashboard.server import make_app
    except ImportError as error:
        raise CommandError(
            f'{error.name} is missing; run `pip install "novatorch[dashboard]"`'
        ) from error

    listener = listen(options)
    is_local = is_loopback(listener.getsockname()[0])
    token = secrets.token_urlsafe(24) if options.token or not is_local else None
    print(f"The runs in {runs_folder()} are shown at", flush=True)
    print(f"{url_of(listener)}/{f'?token={token}' if token else ''}", flush=True)
    app = make_app(Path(runs_folder()), token)
    config = uvicorn.Config(
        app, log_level="warning", ws_max_size=1 << 16, timeout_graceful_shutdown=1
    )
    uvicorn.Server(config).run([listener])
