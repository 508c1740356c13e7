#!/usr/bin/env python3
"""Time nccl-triage beside `rg -c 'NCCL WARN'`, and measure how its time and memory grow. Every verdict is checked.

    speed.py [--bin PATH] [--megabytes N] [--runs N] [shapes] [speed] [growth] [huge]

Each job is written to TMPDIR, read from the page cache and deleted. Exit status 1 if a figure misses its limit.
"""

import argparse
import json
import pickle
import resource
import statistics
import subprocess
import sys
import tempfile
import time
import tomllib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from shapes import SHAPES, Shape, write_log

BENCH = Path(__file__).resolve().parent
RANKS = 256
# Of one rank, in bigjob.
STEP_BYTES, CHATTER_STEP_BYTES = 1385, 1360
Writer = Callable[[Path], object]


@dataclass
class Cost:
    seconds: float
    cpu_seconds: float
    megabytes: float
    grep_cpu_seconds: float


def bigjob(ranks: int, steps: int, fault: str, *options: str) -> Writer:
    sizes = ["--ranks", str(ranks), "--steps", str(steps), "--fault", fault]
    return lambda folder: subprocess.run([sys.executable, BENCH / "bigjob", folder, *sizes, *options], check=True)


def label(folder: Path, **fields: list[str] | list[int]) -> None:
    (folder / "case.toml").write_text("".join(f"{key} = {json.dumps(value)}\n" for key, value in fields.items()))


def subsys_all(size: int) -> Writer:
    """The logs of a healthy job in the lab, each repeated whole."""

    def write(folder: Path) -> None:
        (folder / "logs").mkdir()
        samples = {path.name: path.read_bytes() for path in (BENCH / "subsys-all").iterdir()}
        for name, sample in samples.items():
            with open(folder / "logs" / name, "wb") as log:
                log.writelines([sample] * max(1, size // sum(map(len, samples.values()))))
        label(folder, status=["healthy"])

    return write


def of_shape(shape: Shape, size: int) -> Writer:
    def write(folder: Path) -> None:
        (folder / "logs").mkdir()
        write_log(shape, size, folder / "logs/job.log")
        label(folder, status=["failed"], cause=["job.cancelled"])

    return write


def dumps(ranks: int, entries: int) -> Writer:
    """Flight Recorder dumps in which one rank never issued the last collective."""
    frames = [{"name": f"level_{n}", "filename": "/srv/job/train.py", "line": 10 + n} for n in range(12)]

    def entry(number: int) -> dict[str, object]:
        done = number < entries
        return {
            "record_id": number - 1, "pg_id": 0, "process_group": ("0", "default_pg"), "collective_seq_id": number,
            "p2p_seq_id": 0, "op_id": number, "profiling_name": "nccl:all_reduce", "time_created_ns": 10**18 + number,
            "input_sizes": [[1024, 4096]], "input_dtypes": ["Float"], "output_sizes": [[1024, 4096]],
            "output_dtypes": ["Float"], "state": "completed" if done else "scheduled", "retired": done,
            "time_discovered_started_ns": None, "time_discovered_completed_ns": 10**18 + number if done else None,
            "timeout_ms": 600000, "is_p2p": False, "frames": list(frames),
        }

    def dump(count: int) -> bytes:
        config = {"0": {"name": "0", "desc": "default_pg", "ranks": str(list(range(ranks)))}}
        record = {"version": "2.4", "pg_config": config, "entries": [entry(n + 1) for n in range(count)]}
        return pickle.dumps(record, protocol=2)

    def write(folder: Path) -> None:
        (folder / "logs").mkdir()
        waiting, missing, culprit = dump(entries), dump(entries - 1), ranks // 3
        for rank in range(ranks):
            (folder / "logs" / f"trace_{rank}").write_bytes(missing if rank == culprit else waiting)
        label(folder, status=["hung"], cause=["collective.missing-rank"], culprit_ranks=[culprit])

    return write


def timed(command: list[str | Path]) -> tuple[float, float]:
    """Seconds of wall clock and of CPU."""
    before, start = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    subprocess.run(command, stdout=subprocess.DEVNULL, check=False)
    wall, after = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN)
    return wall, after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def check(report: str, folder: Path) -> None:
    expected, found = tomllib.loads((folder / "case.toml").read_text()), json.loads(report)
    verdict = found.get("verdict") or {}
    right = found["status"] in expected["status"] and verdict.get("cause") in (expected.get("cause") or [None])
    if not right or [who["rank"] for who in verdict.get("culprits", [])] != expected.get("culprit_ranks", []):
        sys.exit(f"wrong verdict: expected {expected}, found {found['status']} and {verdict}")


class Bench:
    def __init__(self, binary: Path, runs: int) -> None:
        self.binary, self.runs, self.missed = binary, runs, False

    def measure(self, name: str, write: Writer, limit: float | None = None) -> Cost:
        """Medians of runs that alternate with ripgrep's. `limit` is for the ratio of their wall times."""
        with tempfile.TemporaryDirectory() as temporary:
            folder = Path(temporary)
            write(folder)
            size = sum(path.stat().st_size for path in (folder / "logs").iterdir())
            triage: list[str | Path] = [self.binary, "--format", "json", folder / "logs"]
            # GNU time, because a child of this process would inherit its peak of memory.
            watched: list[str | Path] = ["time", "-q", "-f", "%M", "-o", folder / "peak", *triage]
            check(subprocess.run(watched, stdout=subprocess.PIPE, text=True, check=False).stdout, folder)
            peak = int((folder / "peak").read_text()) * 1024 / 1e6
            runs = range(self.runs * (10 if size < 1e7 else 1))
            rows = [(*timed(triage), *timed(["rg", "-c", "NCCL WARN", folder / "logs"])) for _ in runs]
        wall, cpu, grep_wall, grep_cpu = (statistics.median(column) for column in zip(*rows, strict=True))
        print(
            f"{name}: {size / 1e6:.1f} MB in {wall:.4f} s ({cpu:.4f} s of CPU) and {peak:.0f} MB of memory; "
            f"ripgrep {grep_wall:.4f} s ({grep_cpu:.4f} s of CPU)",
            flush=True,
        )
        if limit:
            self.judge(f"times ripgrep ({cpu / grep_cpu:.1f} in CPU)", wall / grep_wall, limit)
        return Cost(wall, cpu, peak, grep_cpu)

    def judge(self, what: str, figure: float, limit: float) -> None:
        self.missed |= figure > limit
        print(f"    {figure:.1f} {what}: {'within' if figure <= limit else 'MISSES'} {limit}", flush=True)


def shapes(bench: Bench, size: int) -> None:
    for shape in SHAPES:
        limit = 15 if shape.__name__.startswith("docker") else 5
        cost = bench.measure(shape.__name__, of_shape(shape, size * 3 // 10))
        bench.judge("times ripgrep in CPU", cost.cpu_seconds / cost.grep_cpu_seconds, limit)


def speed(bench: Bench, size: int) -> None:
    steps = size // RANKS // STEP_BYTES
    chatter = bigjob(RANKS, size // RANKS // CHATTER_STEP_BYTES, "exception", "--chatter")
    bench.measure("training output", chatter, limit=3)
    bench.measure("COLL, a file per host", bigjob(RANKS, steps, "skip"), limit=4)
    bench.measure("COLL, one file", bigjob(RANKS, steps, "skip", "--layout", "merged"), limit=4)
    bench.measure("SUBSYS=ALL", subsys_all(size), limit=8)
    bench.measure("small job", bigjob(32, 10, "exception", "--chatter"), limit=10)


def growth(bench: Bench, size: int) -> None:
    steps = size // RANKS // STEP_BYTES
    short, long = (bench.measure(f"{n:,} steps", bigjob(RANKS, n, "skip")) for n in (steps // 10, steps))
    bench.judge("times the memory for ten times the bytes", long.megabytes / short.megabytes, 1.5)
    for fault, layout in ("exception", "host"), ("skip", "merged"), ("mismatch", "rank"):
        few, many = (
            bench.measure(f"{n:,} ranks, {fault}, {layout}", bigjob(n, 10, fault, "--layout", layout))
            for n in (1640, 16384)
        )
        in_cpu = many.cpu_seconds / few.cpu_seconds
        bench.judge(f"times as long ({in_cpu:.1f} in CPU) for ten times the ranks", many.seconds / few.seconds, 12)
        bench.judge("MB for 16,384 ranks", many.megabytes, 512)


def huge(bench: Bench, _size: int) -> None:
    cost = bench.measure("131,072 ranks, exception, host", bigjob(131072, 1, "exception"), limit=40)
    bench.judge("MB for 131,072 ranks", cost.megabytes, 600)
    bench.measure("1,024 dumps of 2,000 entries", dumps(1024, 2000))


def main() -> int:
    parts = {"shapes": shapes, "speed": speed, "growth": growth, "huge": huge}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("parts", nargs="*", default=list(parts), metavar="PART", help="the default is all")
    parser.add_argument("--bin", type=Path, default=BENCH.parent / "target/release/nccl-triage")
    parser.add_argument("--megabytes", type=int, default=1000)
    parser.add_argument("--runs", type=int, default=5)
    args = parser.parse_args()
    if not set(args.parts) <= set(parts):
        parser.error(f"a part is one of {', '.join(parts)}")
    bench = Bench(args.bin, args.runs)
    for part in args.parts:
        parts[part](bench, args.megabytes * 10**6)
    return int(bench.missed)


if __name__ == "__main__":
    sys.exit(main())
