"""What the benchmarks share: the data, timing, and the table of results."""

import json
import os
import subprocess
import sys
import time
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from unittest import mock

import featurestore as fs

TESTS = Path(__file__).parents[1] / "tests"
FAST = "indicators,visibility,charts"


@dataclass
class Bench:
    """`flags` give the bars, and `peers` the Python of each peer that needs an environment of its own."""

    folder: Path
    data: Path | None
    source: Path
    flags: list[str]
    peers: dict[str, str]
    encoder: str
    rows: list[tuple[str, ...]] = field(default_factory=list)

    def command(self, *arguments, status=(0,)):
        """Seconds and peak gigabytes of one run of the command."""
        return measured([sys.executable, "-m", "featurestore", *map(str, arguments)], status)

    def environment(self, variables):
        return mock.patch.dict(os.environ, variables)

    def using(self, store):
        """Another default store, for a while."""
        return self.environment({"FEATURESTORE_STORE": str(store)})

    def build(self, pipelines, *flags):
        return self.command("build", *self.flags, "--name", "main", "--pipelines", pipelines, *flags)

    @cached_property
    def snapshot(self):
        self.build(f"{FAST},analyses,embeddings", "--encoder", self.encoder)
        return fs.load("main")

    def peer(self, environment, script, *arguments):
        """The rates that a script in peers/ prints, or nothing where its environment is not given."""
        if environment not in self.peers:
            print(f"skipped {script}: give --{environment}-python", file=sys.stderr)
            return {}
        command = [self.peers[environment], Path(__file__).with_name("peers") / script, *map(str, arguments)]
        result = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True, cwd=self.folder)
        return json.loads(result.stdout.splitlines()[-1])

    def compare(self, job, ours, peer, theirs, target=None):
        """Two rates, in units a second."""
        if theirs:
            verdict = "" if target is None else f"{target:g}x" + ("" if ours / theirs >= target else ", missed")
            self.add(job, rate(ours), f"{peer}: {rate(theirs)}", f"{ours / theirs:,.1f}x", verdict)

    def limit(self, job, value, most, unit, peer=""):
        self.add(
            job, f"{value:.2f} {unit}", peer, "", f"at most {most:.2f} {unit}" + ("" if value <= most else ", missed")
        )

    def add(self, *cells):
        self.rows.append(cells)
        print("| " + " | ".join(cells) + " |", flush=True)


@contextmanager
def llm_server(latency):
    """The tests' stand-in for OpenAI, in a process of its own. Gives its URL."""
    code = f"from support.servers import OpenAI\nwith OpenAI(latency={latency}) as s: print(s.url, flush=True); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", code], cwd=TESTS, text=True, **pipes) as server:
        yield server.stdout.readline().strip()
        server.communicate("\n")


def rate(count):
    return f"{count / 1e6:.2f}M/s" if count >= 1e6 else f"{count / 1e3:.1f}k/s" if count >= 1e3 else f"{count:.1f}/s"


def best(action, repeats=3):
    """The least seconds of a few runs."""
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        action()
        times.append(time.perf_counter() - started)
    return min(times)


def measured(command, status=(0,)):
    """A small launcher stands between, because a child inherits its parent's peak memory."""
    launcher = (
        "import resource, subprocess, sys, time; start = time.perf_counter(); "
        f"assert subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL).returncode in {status}; "
        "print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    os.sync()
    seconds, kilobytes = subprocess.run(
        [sys.executable, "-c", launcher, *command], stdout=subprocess.PIPE, check=True
    ).stdout.split()
    return float(seconds), int(kilobytes) * 1024 / 1e9


def size(folder):
    return sum(path.stat().st_size for path in Path(folder).rglob("*") if path.is_file())
