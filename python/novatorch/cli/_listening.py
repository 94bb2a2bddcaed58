"""Where a server listens."""

from __future__ import annotations

import argparse
import socket

from novatorch.cli import CommandError

BACKLOG = 4096


def _port(text: str) -> int:
    if not text.isdecimal() or int(text) > 65535:
        raise argparse.ArgumentTypeError(f"{text!r} is not a port from 0 to 65535")
    return int(text)


def add_address(parser: argparse.ArgumentParser, secret: str) -> None:
    add = parser.add_argument
    add("--port", type=_port, default=8000, help="0 takes a free one (default: 8000)")
    add("--host", default="127.0.0.1", help=f"any but loopback needs {secret} (default: 127.0.0.1)")


def listen(options: argparse.Namespace) -> socket.socket:
    family = socket.AF_INET6 if ":" in options.host else socket.AF_INET
    try:
        listener = socket.create_server(
            (options.host, options.port), family=family, backlog=BACKLOG
        )
    except OSError as error:
        raise CommandError(
            f"cannot listen on port {options.port} of {options.host}: {error.strerror}; "
            "pass another --port or --host"
        ) from error
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # its connections inherit this
    return listener


def url_of(listener: socket.socket) -> str:
    address, port = listener.getsockname()[:2]
    name = socket.gethostname() if address in ("0.0.0.0", "::") else address
    return f"http://[{name}]:{port}" if ":" in name else f"http://{name}:{port}"
