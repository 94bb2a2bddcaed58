"""The page, its live connection and the JSON API."""

from __future__ import annotations

import asyncio
import contextlib
import json
import mimetypes
from pathlib import Path
from typing import Any

from fastapi import FastAPI, HTTPException, WebSocket, WebSocketDisconnect
from fastapi.responses import Response
from fastapi.staticfiles import StaticFiles

from novatorch.dashboard import machine
from novatorch.dashboard.guard import Guard
from novatorch.dashboard.runs import Record, Runs

UPDATE_SECONDS = 0.4
MAX_SHOWN = 8


class _Viewer:
    """One page. It sends the ids of the runs that it shows, and gets what has changed of them."""

    def __init__(self, runs: Runs) -> None:
        self.runs = runs
        self.sent: dict[str, Record | None] = {}

    def show(self, message: str) -> None:
        ids = json.loads(message)
        if not isinstance(ids, list):
            raise ValueError("expected a list of run ids")
        self.sent = {str(run_id): self.sent.get(str(run_id)) for run_id in ids[:MAX_SHOWN]}

    def update(self) -> str:
        latest = {run_id: self.runs.details(run_id) for run_id in self.sent}
        changed = {key: details for key, details in latest.items() if details is not self.sent[key]}
        self.sent = latest
        state = {"runs": self.runs.summaries(), "details": changed, "machine": machine.readings()}
        return json.dumps(state | {"folder": str(self.runs.folder)})


def _json(value: Any) -> Response:
    # ASCII, since a name that came from a path may hold what UTF-8 cannot.
    return Response(json.dumps(value), media_type="application/json")


def make_app(folder: Path, token: str | None) -> Guard:
    """The dashboard of the runs in `folder`. With a token, every request must bring it."""
    app, runs = FastAPI(openapi_url=None), Runs(folder)

    @app.get("/api/runs")
    def list_runs() -> Response:
        return _json(runs.summaries())

    @app.get("/api/runs/{run_id}")
    def describe_run(run_id: str) -> Response:
        details = runs.details(run_id)
        if details is None:
            raise HTTPException(404, "there is no such run")
        return _json(details)

    @app.get("/api/machine")
    def describe_machine() -> Response:
        return _json(machine.readings())

    @app.websocket("/live")
    async def live(socket: WebSocket) -> None:
        await socket.accept()
        viewer = _Viewer(runs)
        # A page that has left, or that sends nonsense, ends its own connection.
        with contextlib.suppress(WebSocketDisconnect, ValueError, KeyError):
            while True:
                await socket.send_text(await asyncio.to_thread(viewer.update))
                with contextlib.suppress(TimeoutError):
                    viewer.show(await asyncio.wait_for(socket.receive_text(), UPDATE_SECONDS))

    # Windows's registry may call a script plain text, which a browser refuses to run.
    mimetypes.add_type("text/javascript", ".js")
    app.mount("/", StaticFiles(directory=Path(__file__).with_name("static"), html=True))
    return Guard(app, token)
