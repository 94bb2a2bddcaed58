"""Keeps other sites, and other people, from reading the dashboard."""

from __future__ import annotations

import ipaddress
import secrets
from collections.abc import Mapping
from urllib.parse import urlsplit

from starlette.datastructures import MutableHeaders
from starlette.requests import HTTPConnection
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from starlette.websockets import WebSocketClose

COOKIE = "novatorch_token"
HEADERS = {
    "content-security-policy": "default-src 'self'; frame-ancestors 'none'; base-uri 'none'",
    "x-content-type-options": "nosniff",
    "referrer-policy": "no-referrer",
    "cache-control": "no-cache",
}


def is_loopback(host: str) -> bool:
    """Whether a name or an address, without a port, can only mean this machine."""
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def _host_name(header: str) -> str:
    try:
        return urlsplit(f"//{header}").hostname or ""
    except ValueError:
        return ""


def is_from_another_site(headers: Mapping[str, str]) -> bool:
    host, origin = headers.get("host", ""), headers.get("origin")
    return origin is not None and origin not in (f"http://{host}", f"https://{host}")


def names_loopback(headers: Mapping[str, str]) -> bool:
    """Any other name in `Host` may be that of a site which points here."""
    return is_loopback(_host_name(headers.get("host", "")))


class Guard:
    """With no token, only loopback names are served."""

    def __init__(self, app: ASGIApp, token: str | None) -> None:
        self.app, self.token = app, token

    def _is_token(self, offered: str) -> bool:
        return self.token is not None and secrets.compare_digest(
            offered.encode(), self.token.encode()
        )

    def _refusal(self, request: HTTPConnection) -> str | None:
        if is_from_another_site(request.headers):
            return "This request comes from another site."
        if self.token is None:
            return None if names_loopback(request.headers) else "Open the dashboard as localhost."
        offers = (
            request.query_params.get("token", ""),
            request.cookies.get(COOKIE, ""),
            request.headers.get("authorization", "").removeprefix("Bearer "),
        )
        if any(map(self._is_token, offers)):
            return None
        return "Open the address with the token that `novatorch dashboard` printed."

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            return await self.app(scope, receive, send)
        request = HTTPConnection(scope)
        if refusal := self._refusal(request):
            answer = (
                PlainTextResponse(refusal, 403) if scope["type"] == "http" else WebSocketClose()
            )
            return await answer(scope, receive, send)

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                headers.update(HEADERS)
                if self._is_token(request.query_params.get("token", "")):
                    cookie = f"{COOKIE}={self.token}; Path=/; HttpOnly; SameSite=Strict"
                    headers.append("set-cookie", cookie)
            await send(message)

        return await self.app(scope, receive, send_with_headers)
