"""Runs a command, and gives its time and its peak memory."""

import subprocess
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


@dataclass(frozen=True)
class Ran:
    status: int
    out: str
    err: str
    milliseconds: float
    megabytes: float


def timed(command: Sequence[str | Path]) -> Ran:
    """One run, with no figure for its memory."""
    start = time.perf_counter()
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=False)
    return Ran(done.returncode, done.stdout, done.stderr, (time.perf_counter() - start) * 1e3, 0)


def measured(command: Sequence[str | Path]) -> Ran:
    """One run under GNU time. Asked directly, Linux would count this script's own memory as its child's."""
    with tempfile.NamedTemporaryFile("r") as report:
        ran = timed(["time", "--format=%M", "--output", report.name, *command])
        kibibytes = int(report.read().split()[-1])
    return Ran(ran.status, ran.out, ran.err, ran.milliseconds, kibibytes * 1024 / 1e6)
