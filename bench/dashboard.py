"""Times the dashboard in Chromium, and fails if a part takes over two seconds.

    python bench/dashboard.py [live] [long]

`live` runs from the start of a training process until its curve has appeared and grown. `long` runs
from asking for the page until it shows a run of a million steps, with its one spike.

Each is the best of three, so that a busy machine does not fail it. It needs Playwright.
"""

from __future__ import annotations

import contextlib
import json
import math
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlsplit

from playwright.sync_api import Page, sync_playwright

TARGET_SECONDS = 2.0
TRIES = 3
STEPS, SPIKE_STEP, SPIKE = 1_000_000, 654_321, 100.0
TRAINING = """
import novatorch
from novatorch import nn
novatorch.Profiler.instance().enable()
model, x = nn.Linear(256, 256), novatorch.randn(256, 256)
optimizer = novatorch.optim.SGD(model.parameters(), 0.1)
while True:
    optimizer.zero_grad()
    nn.functional.mse_loss(model(x), x).backward()
    optimizer.step()
"""
CURVE = "document.querySelector('#loss .curve')?.getAttribute('d')"


@contextlib.contextmanager
def python(folder: Path, *arguments: str) -> Iterator[subprocess.Popen[str]]:
    environment = os.environ | {"NOVATORCH_RUNS_DIR": str(folder), "OMP_NUM_THREADS": "1"}
    command = [sys.executable, *arguments]
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as child:
        try:
            yield child
        finally:
            child.kill()


@contextlib.contextmanager
def dashboard(folder: Path) -> Iterator[str]:
    """The address of a new server, which has read nothing yet."""
    with python(folder, "-m", "novatorch", "dashboard", "--port", "0") as server:
        address = next(line.strip() for line in server.stdout or () if line.startswith("http"))
        with contextlib.closing(HTTPConnection(urlsplit(address).netloc)) as connection:
            connection.request("GET", "/api/machine")  # answered once the server has started
            connection.getresponse().read()
        yield address


def seconds_until_a_curve_grows(page: Page, folder: Path) -> float:
    with dashboard(folder) as address:
        page.goto(address)
        page.wait_for_selector("#no-runs:visible")
        start = time.perf_counter()
        with python(folder, "-c", TRAINING):
            first = page.wait_for_function(f"() => {CURVE}").json_value()
            page.wait_for_function(f"first => {CURVE} != first", arg=first)
            return time.perf_counter() - start


def write_long_run(path: Path) -> None:
    """Each step has a loss and a learning rate, with all their digits."""
    start = {"event": "start", "format": 1, "name": "long", "started": time.time(), "time": 0}
    with path.open("w") as log:
        print(json.dumps(start), file=log)
        for step in range(STEPS):
            loss = SPIKE if step == SPIKE_STEP else 2 + math.sin(step) / 9
            numbers = f'"loss": {loss}, "lr": {1 / (7 + step)}, "time": {step / 16}'
            print(f'{{"step": {step}, {numbers}}}', file=log)


def seconds_to_open(page: Page, folder: Path) -> float:
    with dashboard(folder) as address:
        start = time.perf_counter()
        page.goto(address)
        page.wait_for_function(f"() => {CURVE}")
        seconds = time.perf_counter() - start
        if f"{SPIKE:g}" not in page.locator("#loss text").all_text_contents():
            sys.exit("the chart does not reach the spike")
        return seconds


def live(page: Page, folder: Path) -> float:
    seconds = min(seconds_until_a_curve_grows(page, folder / str(n)) for n in range(TRIES))
    print(f"a curve has appeared and grown {seconds:.2f} s after its process starts")
    return seconds


def long(page: Page, folder: Path) -> float:
    write_long_run(folder / "long.jsonl")
    seconds = min(seconds_to_open(page, folder) for _ in range(TRIES))
    print(f"a run of {STEPS:,} steps opens in {seconds:.2f} s")
    return seconds


def main() -> int:
    parts = {"live": live, "long": long}
    if not set(sys.argv[1:]) <= set(parts):
        sys.exit(__doc__)
    with sync_playwright() as driver, tempfile.TemporaryDirectory() as folder:
        page = driver.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        times = [parts[name](page, Path(folder)) for name in sys.argv[1:] or parts]
    return max(times) > TARGET_SECONDS


if __name__ == "__main__":
    sys.exit(main())
