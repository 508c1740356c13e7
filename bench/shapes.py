"""Lines in the shapes that fill real logs. Their numbers change from line to line, as a real job's do."""

import json
from collections.abc import Callable
from pathlib import Path

Shape = Callable[[int], str]
# So many different lines are written again and again, which is more than the scanner remembers.
LINES = 200_000


def clock(n: int) -> str:
    return f"2026-03-04 {n // 3_600_000 % 24:02}:{n // 60_000 % 60:02}:{n // 1000 % 60:02},{n % 1000:03}"


def bar(n: int) -> str:
    return f"\rTraining: {n * 100 // LINES:3}%|██▍       | {n}/{LINES} [{n // 600}:{n // 10 % 60:02}<9:59, 9.{n % 97}it/s]"


def bar_with_warnings(n: int) -> str:
    return bar(n) + ("wandb: Network error (ReadTimeout), entering retry loop.\n" if n % 100 == 99 else "")


def coloured_steps(n: int) -> str:
    return (
        f"[rank{n % 8}]:[titan] {clock(n)} - root - INFO - \x1b[31mstep: {n // 8}  \x1b[32mloss: 2.{n % 9973}  "
        f"\x1b[33mmemory: 27.{n % 89}GiB  \x1b[34mtps: 2,{n % 997:03}  \x1b[35mmfu: 41.{n % 83}%\x1b[39m\n"
    )


def deepspeed(n: int) -> str:
    return (
        f"[{clock(n)}] [INFO] [logging.py:107:log_dist] [Rank 0] step={n}, skipped=0, lr=[1.{n % 991}e-05], "
        "mom=[(0.9, 0.95)]\n"
    )


def ray(n: int) -> str:
    return f"\x1b[36m(Judge pid={4000 + n % 16})\x1b[0m The answer to question {n} has {n % 7} parts and scores {n % 5}\n"


def channels(n: int) -> str:
    rank, pid = n % 8, 500 + n % 8
    return (
        f"[1,{rank}]<stdout>:node-a:{pid}:{pid + 40} [{rank}] NCCL INFO Channel {n // 8 % 32:02}/0 : "
        f"{rank}[{rank}] -> {8 + n // 256}[{rank}] [send] via NET/IB/{rank}/GDRDMA\n"
    )


def libfabric(n: int) -> str:
    return f"libfabric:{7000 + n % 8}:{1772600000 + n}::core:core:fi_getinfo_():{n % 1300}<info> provider {n} skipped\n"


def python_warnings(n: int) -> str:
    return f"/srv/job/layers/block{n % 40}.py:{n}: FutureWarning: `old_call` is deprecated.\n  warnings.warn(\n"


def table_rows(n: int) -> str:
    half = f"{10 + n % 9973 / 10:8.1f}  {n % 397 / 10:6.2f}  {n % 397 / 5:6.2f}       0"
    return f"{8 << n % 28:12}  {2 << n % 28:12}     float     sum      -1 {half} {half}\n"


def warn_storm(n: int) -> str:
    writer = f"[{clock(n)[:19]}] node-a:{500 + n % 8}:{540 + n % 8} [{n % 8}]"
    return f"\n{writer} transport/net_ib.cc:212 NCCL WARN NET/IB : mlx5_{n % 4}:1 Got async event : unknown type {n}\n"


def torch_storm(n: int) -> str:
    header = f"[rank{n % 8}]:[W304 {clock(n)[11:19]}.{n * 7919:09} ProcessGroupNCCL.cpp:4115]"
    return f"{header} [PG ID 0 PG GUID 0 Rank {n % 8}] using GPU {n % 8} to perform barrier as devices are unknown.\n"


def cri_record(n: int, line: str) -> str:
    fraction = f"{n * 7_654_321 % 10**9:09}".rstrip("0")
    return f"{clock(n)[:19].replace(' ', 'T')}.{fraction or 0}Z stderr F {line}"


def cri_steps(n: int) -> str:
    return cri_record(n, deepspeed(n))


def cri_tracebacks(n: int) -> str:
    """A loader that logs an error for each bad sample, and goes on."""
    lines = [
        "Traceback (most recent call last):",
        '  File "/srv/job/data/images.py", line 88, in load_sample',
        "    image = decode(path)",
        '  File "/opt/env/lib/python3.11/site-packages/decoder/jpeg.py", line 214, in decode',
        "    raise OSError(message)",
        "OSError: image file is truncated",
    ]
    return cri_record(n, f"[rank{n // 6 % 8}]: {lines[n % 6]}\n") if n % 1000 < 960 else cri_steps(n)


def docker_record(n: int, line: str) -> str:
    record = {"log": line, "stream": "stdout", "time": clock(n).replace(" ", "T").replace(",", ".") + "Z"}
    return json.dumps(record, separators=(",", ":"), ensure_ascii=False) + "\n"


def docker(n: int) -> str:
    return docker_record(n, deepspeed(n))


def docker_bars(n: int) -> str:
    return docker_record(n, f"{bar(n)}\r{{'loss': 0.{n % 9973}, 'epoch': 0.{n % 97}}}\n")


def docker_colours(n: int) -> str:
    return docker_record(n, coloured_steps(n))


SHAPES: list[Shape] = [
    bar, bar_with_warnings, coloured_steps, deepspeed, ray, channels, libfabric, python_warnings, table_rows,
    cri_steps, cri_tracebacks, docker, docker_bars, docker_colours,
]


def write_log(shape: Shape, size: int, path: Path) -> None:
    block = "".join(map(shape, range(LINES))).encode()
    with path.open("wb") as log:
        log.writelines([block] * max(1, size // len(block)))
        log.write(b"\nKeyboardInterrupt\n")
