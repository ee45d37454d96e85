"""The server's newest row beside Feast's feature server, a symbol's page, and small reads. All of it is on loopback."""

import asyncio
import json
import re
import shutil
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import requests

import featurestore as fs
from featurestore.store.manifest import by_bucket

from . import simulated

CLIENTS, SECONDS, COLUMNS = 32, 3, 54
READS = """
import json, sys, time
import featurestore as fs
snapshot, (symbols, columns), times = fs.load("served"), json.loads(sys.argv[2]), []
snapshot.by_symbol  # Imports pandas and Arrow.
for symbol in symbols * 2:
    started = time.perf_counter()
    getattr(snapshot, sys.argv[1])([symbol], columns)
    times.append(time.perf_counter() - started)
print(times)
"""
# Sets `taken` to the milliseconds from the navigation, or from a submitted form, to the frame that shows the candles.
STOPWATCH = """
let started = 0;
addEventListener("submit", () => ([started, window.taken] = [performance.now(), 0]), true);
const stop = () => (window.taken ||= performance.now() - started);
new MutationObserver((changes) => {
  const drawn = changes.some(({ target }) => target.id === "status" && target.textContent.includes(" bars, "));
  if (drawn) requestAnimationFrame(() => setTimeout(stop));
}).observe(document, { childList: true, subtree: true });
"""


def _snapshot(bench):
    bench.command("build", *bench.flags, "--name", "served", "--pipelines", "indicators")
    snapshot = fs.load("served")
    return snapshot, snapshot.columns.query("table == 'indicators'").column.tolist()[:COLUMNS]


@contextmanager
def _server(command, ready):
    """Start a server on a free port, and wait until it answers. Gives the port."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    with subprocess.Popen([*map(str, command), "--port", str(port)], stdout=subprocess.DEVNULL) as process:
        try:
            while process.poll() is None:
                try:
                    requests.get(f"http://127.0.0.1:{port}{ready}", timeout=60)
                    break
                except requests.ConnectionError:
                    time.sleep(0.2)
            yield port
        finally:
            process.terminate()


def _ours():
    return _server([sys.executable, "-m", "featurestore", "serve"], "/api")


def _load(port, messages, clients=CLIENTS):
    """Keep some connections busy with prepared requests. Gives the answers a second, and the p50 and p99 in ms."""
    times = []

    async def client(number, until):
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        while (started := time.perf_counter()) < until:
            writer.write(messages[(number := number + clients + 1) % len(messages)])
            head = await reader.readuntil(b"\r\n\r\n")
            assert head.startswith(b"HTTP/1.1 200"), head
            await reader.readexactly(int(re.search(rb"(?i)content-length: (\d+)", head)[1]))
            times.append(time.perf_counter() - started)
        writer.close()

    async def everyone(seconds):
        times.clear()
        started = time.perf_counter()
        await asyncio.gather(*(client(number, started + seconds) for number in range(clients)))
        return len(times) / (time.perf_counter() - started)

    asyncio.run(everyone(0.5))
    return asyncio.run(everyone(SECONDS)), *(1000 * np.quantile(times, [0.5, 0.99]))


def _message(path, body=None):
    text = "" if body is None else json.dumps(body)
    headers = f"Host: 127.0.0.1\r\nContent-Type: application/json\r\nContent-Length: {len(text)}"
    return f"{'POST' if text else 'GET'} {path} HTTP/1.1\r\n{headers}\r\n\r\n{text}".encode()


def _loads(bench, port, messages):
    found = {"one client": _load(port, messages, 1), f"{CLIENTS} clients": _load(port, messages)}
    # A first build into an empty store keeps both cores busy for longer than the load lasts.
    other = bench.folder / f"busy-{port}"
    build = [sys.executable, "-m", "featurestore", "build", *bench.flags, "--pipelines", "indicators,charts"]
    with subprocess.Popen([*build, "--store", other], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        found[f"{CLIENTS} clients, during a build"] = _load(port, messages)
        assert process.poll() is None, "The build ended before the load did."
        process.kill()
    shutil.rmtree(other, ignore_errors=True)
    return found


def serving(bench):
    """One symbol's newest 54 indicators. Feast has one worker, as we do, and its SQLite online store."""
    snapshot, columns = _snapshot(bench)
    rows = snapshot.latest(columns=columns)
    symbols = rows.symbol[rows.date == rows.date.max()].tolist()
    with _ours() as port:
        path = "/api/served/latest?symbols={}&columns=" + ",".join(columns)
        ours = _loads(bench, port, [_message(path.format(symbol)) for symbol in symbols])
        (served,) = requests.get(f"http://127.0.0.1:{port}{path.format(symbols[0])}").json()
    rows.drop(columns="date").to_parquet(bench.folder / "latest.parquet")
    theirs = {}
    if bench.peer("feast", "feast_online.py", "latest.parquet", "feast"):
        feast = [Path(bench.peers["feast"]).with_name("feast"), "--chdir", bench.folder / "feast", "serve"]
        bodies = [{"features": [f"v:{name}" for name in columns], "entities": {"symbol": [one]}} for one in symbols]
        # By default Feast restarts its worker after each thousand requests, which would slow it down.
        feast += ["--host", "127.0.0.1", "--no-access-log", "--max-requests", "0"]
        with _server(feast, "/health") as port:
            theirs = _loads(bench, port, [_message("/get-online-features", body) for body in bodies])
            answer = requests.post(f"http://127.0.0.1:{port}/get-online-features", json=bodies[0]).json()
        values = dict(zip(answer["metadata"]["feature_names"], answer["results"], strict=True))
        assert all(np.isclose(values[name]["values"][0], served[name]) for name in columns if served[name] is not None)
    for load, (rate, *latency) in ours.items():
        job = "The newest row over HTTP, {}: p50 {:.1f} ms, p99 {:.1f} ms".format(load, *latency)
        if theirs:
            bench.compare(
                job, rate, "Feast (p50 {:.1f} ms, p99 {:.1f} ms)".format(*theirs[load][1:]), theirs[load][0], 2
            )
        else:
            bench.add(job, f"{rate:,.0f}/s", "", "", "")


def symbol_page(bench):
    """From the request until Chromium has drawn the candles, for symbols not yet seen, with Plotly's script cached.

    The page's own clock is read, so the time that Playwright takes to drive the browser is not counted.
    """
    from playwright.sync_api import sync_playwright

    snapshot, _ = _snapshot(bench)
    source = simulated.write_bars(bench.folder / "minutes.parquet", 1, 2565, minutes=True)
    minutes = fs.build(name="minutes", universe="all", source=source, pipelines="indicators")
    with _ours() as port, sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.add_init_script(STOPWATCH)

        def seconds():
            page.wait_for_function("() => window.taken", polling=250)
            page.wait_for_function("() => !document.getElementById('faults').textContent.includes('Checking')")
            return page.evaluate("taken") / 1000

        def opened(version, symbol):
            page.goto(f"http://127.0.0.1:{port}/datasets/{version.name}/symbol?symbol={symbol}&columns=sma_20,rsi_14")
            return seconds()

        def chosen(symbol):
            page.get_by_label("Symbol").fill(symbol)
            page.keyboard.press("Enter")
            return seconds()

        for version in (snapshot, minutes):
            symbols, market = (version.by_symbol.symbols * 16)[:16], version.manifest.market
            first, *later = (opened(version, symbol) for symbol in symbols[:8])
            job = f"A symbol's page, {version.manifest.table('bars').rows:,} bars of {market['interval']}"
            bench.limit(f"{job}; the first took {first:.2f} s", float(np.median(later)), 0.5, "s")
            bench.limit("Choosing a symbol on that page", float(np.median(list(map(chosen, symbols[8:])))), 0.5, "s")


def small_reads(bench):
    """A symbol's newest row and its history of 54 indicators, in a new process, beside ArcticDB on LMDB.

    Each figure is a median over 100 symbols, in a first pass and then in a second.
    """
    snapshot, columns = _snapshot(bench)
    symbols = snapshot.by_symbol.symbols[:100]
    snapshot.read(symbols, columns).drop(columns="date").to_parquet(bench.folder / "histories.parquet")
    theirs = bench.peer("arctic", "arctic_reads.py", "histories.parquet")
    for method, job in (("latest", "The newest row"), ("read", "A symbol's history")):
        timed = subprocess.check_output([sys.executable, "-c", READS, method, json.dumps([symbols, columns])])
        new, again = np.reshape(json.loads(timed), (2, -1))
        arctic_new, arctic_again = np.median(np.reshape(theirs.get(method, [np.inf] * 2), (2, -1)), axis=1)
        job, ours = f"{job}, {len(columns)} columns", np.median(new)
        if method == "read":
            peer = f"ArcticDB: {1000 * arctic_new:.2f} ms" if theirs else ""
            bench.limit(f"{job}, not read before", 1000 * ours, 10, "ms", peer)
            # The first symbol that is read of each bucket pays for checking and indexing that bucket's files.
            slowest = np.sort(new)[-len(by_bucket(snapshot.manifest.table("bars").parts)) :]
            bench.limit(f"{job}, the first of its bucket", 1000 * np.median(slowest), 10, "ms")
        else:
            first = f"{job}, not read before; a process's first takes {1000 * new[0]:.0f} ms"
            bench.compare(first, 1 / ours, "ArcticDB", 1 / arctic_new, 2)
        bench.compare(f"{job}, repeated", 1 / np.median(again), "ArcticDB", 1 / arctic_again, 2)
