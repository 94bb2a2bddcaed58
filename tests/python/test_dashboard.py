"""`novatorch dashboard`: its reader of logs, its guard, and its page in a real browser."""

import contextlib
import http.client
import json
import math
import os
import shutil
import subprocess
import sys
from urllib.parse import urlsplit

import pytest

Runs = pytest.importorskip("novatorch.dashboard.runs").Runs

NAME = '<img src=x onerror="document.title=1"> & co'
TRAINING = """
import sys, time, novatorch as nt
nt.Profiler.instance().enable()
weight = nt.ones(8, 8, requires_grad=True)
for step in range(1, 2000):
    ((weight @ weight).sum() / step).backward()
    time.sleep(0.03)
"""


def write_log(folder, stem, losses, name="a run", ending=None, version=1):
    records = [{"event": "start", "format": version, "name": name, "started": 1.7e9, "time": 0}]
    records += [{"step": i, "loss": loss, "time": i / 100} for i, loss in enumerate(losses)]
    records += [{"event": "end", "time": len(losses) / 100, **ending}] if ending else []
    path = folder / f"{stem}.jsonl"
    path.write_text("".join(json.dumps(record) + "\n" for record in records))
    return path


def test_a_long_run_keeps_its_spikes(tmp_path):
    losses = [1.0] * 100_000
    losses[12_345], losses[54_321], losses[77_777] = 50.0, 0.01, "nan"
    write_log(tmp_path, "long", losses)
    details = Runs(tmp_path).details("long")
    curve = details["metrics"]["loss"]
    assert len(curve["step"]) <= 1000
    assert (max(curve["high"]), min(curve["low"]), sum(curve["broken"])) == (50, 0.01, 1)
    assert details["rate"]["mean"] == pytest.approx([100] * len(details["rate"]["mean"]))


def test_torn_damaged_and_deleted_logs_break_nothing(tmp_path):
    runs, path = Runs(tmp_path), write_log(tmp_path, "torn", [3, 2])
    odd = b'\xff{\n[1]\n{"step":[],"time":1,"loss":{}}\n{"event":"kernels","rows":7}\n'
    with path.open("ab", buffering=0) as file:
        file.write(odd + b'{"step": 2, "time": 1, "lo')
        assert runs.details("torn")["metrics"]["loss"]["mean"] == [3, 2]
        file.write(b'ss": 1}\n')
        assert runs.details("torn")["metrics"]["loss"]["mean"] == [3, 2, 1]
    (tmp_path / "empty.jsonl").touch()
    (tmp_path / "folder.jsonl").mkdir()
    write_log(tmp_path, "future", [1], version=2)
    statuses = {run["id"]: run["status"] for run in runs.summaries()}
    assert statuses == {"torn": "crashed", "future": "unreadable"}
    path.unlink()
    assert runs.details("torn") is None
    assert [run["id"] for run in runs.summaries()] == ["future"]
    assert Runs(tmp_path / "absent").summaries() == []


@contextlib.contextmanager
def process(folder, *arguments, **environment):
    environment = os.environ | environment | {"NOVATORCH_RUNS_DIR": str(folder)}
    command = [sys.executable, *arguments]
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as child:
        try:
            yield child
        finally:
            child.kill()


@contextlib.contextmanager
def dashboard(folder, *options):
    """Its address."""
    for module in "fastapi", "uvicorn", "websockets", "psutil", "pynvml":
        pytest.importorskip(module)
    with process(folder, "-m", "novatorch", "dashboard", "--port", "0", *options) as server:
        yield next(line.strip() for line in server.stdout if line.startswith("http"))


def get(address, path, **headers):
    with contextlib.closing(http.client.HTTPConnection(urlsplit(address).netloc)) as connection:
        connection.request("GET", path, headers=headers)
        response = connection.getresponse()
        return response.status, response.read()


def test_the_api_answers_only_its_own_site(tmp_path):
    write_log(tmp_path, "one", [2.5], NAME, {"status": "finished"})
    with dashboard(tmp_path) as address:
        assert address.startswith("http://127.0.0.1:")
        (run,) = json.loads(get(address, "/api/runs")[1])
        assert (run["name"], run["status"], run["loss"]) == (NAME, "finished", 2.5)
        assert get(address, "/api/runs/absent")[0] == 404
        assert get(address, "/api/runs", Host="other.example")[0] == 403
        assert get(address, "/api/runs", Origin="http://other.example")[0] == 403

        from websockets.exceptions import InvalidStatus
        from websockets.sync.client import connect

        with pytest.raises(InvalidStatus, match="403"):
            connect(
                f"ws://{urlsplit(address).netloc}/live", origin="http://other.example", proxy=None
            )


@pytest.mark.parametrize("option", ["--token", "--host=0.0.0.0"])
def test_a_token_is_demanded(tmp_path, option):
    with dashboard(tmp_path, option) as link:
        address, query = f"http://127.0.0.1:{urlsplit(link).port}", urlsplit(link).query
        assert get(address, "/api/runs")[0] == get(address, "/?token=wr%C3%B6ng")[0] == 403
        assert get(address, f"/api/runs?{query}") == (200, b"[]")


@pytest.fixture
def page():
    playwright = pytest.importorskip("playwright.sync_api")
    chromium = shutil.which("chromium") or shutil.which("google-chrome")
    if not chromium:
        pytest.skip("needs Chromium")
    with playwright.sync_playwright() as driver:
        tab = driver.chromium.launch(executable_path=chromium).new_page()
        errors = []
        tab.on("pageerror", errors.append)
        playwright.expect.set_options(timeout=30_000)
        yield tab
        assert not errors


def test_the_page_follows_a_run(page, tmp_path):
    from playwright.sync_api import expect

    curve = page.locator("#loss .curve")
    with dashboard(tmp_path) as address:
        page.goto(address)
        expect(page.locator("#no-runs")).to_be_visible()
        expect(page.locator("#machine")).to_contain_text("RAM")
        with process(tmp_path, "-c", TRAINING, NOVATORCH_RUN_NAME=NAME):
            expect(page.locator("#runs .name")).to_have_text(NAME)
            expect(page.locator("#runs .badge")).to_have_text("running")
            expect(curve).not_to_have_attribute("d", curve.get_attribute("d"))
            page.get_by_role("button", name="Kernel").click()
            expect(page.locator("#kernels")).to_contain_text("matmul")
            names = page.locator("#kernels td:first-child").all_text_contents()
            assert names == sorted(names)
        expect(page.locator("#alerts")).to_contain_text(f"{NAME} crashed")
        assert page.locator("main img").count() == 0
    expect(page.locator("#connection")).to_have_text("reconnecting")

    with dashboard(tmp_path, "--port", str(urlsplit(address).port)):
        expect(page.locator("#connection")).to_have_text("live")
        losses = [math.exp(-i / 10) for i in range(30)] + ["nan"]
        diverged = write_log(tmp_path, "diverged", losses, "diverged", {"status": "finished"})
        expect(page.locator("#alerts")).to_contain_text("diverged has a loss of NaN")
        expect(curve).to_have_count(2)
        linear = curve.first.get_attribute("d")
        page.get_by_label("Log scale").check()
        expect(curve.first).not_to_have_attribute("d", linear)
        page.set_viewport_size({"width": 375, "height": 700})
        assert page.evaluate("document.documentElement.scrollWidth") <= 375
        diverged.unlink()
        expect(curve).to_have_count(1)


def test_a_card_that_nvml_refuses_does_not_hide_the_others(monkeypatch):
    machine = pytest.importorskip("novatorch.dashboard.machine")
    nvml = machine.pynvml

    def refuse(*arguments):
        raise nvml.NVMLError(nvml.NVML_ERROR_NO_PERMISSION)

    for name in dir(nvml):
        if name.startswith("nvmlDevice"):
            monkeypatch.setattr(nvml, name, refuse)
    monkeypatch.setattr(nvml, "nvmlInit", lambda: None)
    monkeypatch.setattr(nvml, "nvmlDeviceGetCount", lambda: 2)
    monkeypatch.setattr(nvml, "nvmlDeviceGetHandleByIndex", lambda i: "card" if i else refuse())
    monkeypatch.setattr(nvml, "nvmlDeviceGetName", str.title)
    monkeypatch.setattr(machine, "_gpu_handles", machine._gpu_handles.__wrapped__)
    assert [(gpu["index"], gpu["name"]) for gpu in machine.readings()["gpus"]] == [(1, "Card")]
