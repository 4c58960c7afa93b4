"""Times every feature through its script, through the API and in a peer, start-up included.

python -m benchmarks.features DATA OUTPUT_DIR [--sizes=small] [--sides=script,peer] [ROW...]

Each cell is a new process. It gives CPU seconds and peak memory, so pin the command to one core
with `taskset`. A finished cell is not repeated. Our target: no row slower than its peer, and time
and memory that grow no faster than the input.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

from benchmarks.features import rows
from pert_lib import fields

SIDES = ("script", "api", "peer")


def measured(command: list[str], log: Path) -> dict[str, float]:
    with log.open("w") as file:
        child = subprocess.Popen([sys.executable, *command], stdout=file, stderr=file)
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        raise SystemExit(f"A run failed. See {log}.")
    return {"seconds": usage.ru_utime + usage.ru_stime, "megabytes": usage.ru_maxrss / 1024}


def command_for(row: rows.Row, side: str, output: Path) -> list[str] | None:
    if side == "script":
        flags = row.flags | {row.output_flag: output}
        return ["-m", row.script, *fields.as_arguments(flags)] if row.script else None
    module, name = ("calls", row.call) if side == "api" else ("peers", row.peer)
    arguments = json.dumps(row.flags | {"output": output, "script": row.script}, default=str)
    return ["-m", f"benchmarks.features.{module}", name, arguments] if name else None


def cell(row: rows.Row, side: str, stem: Path) -> dict[str, float] | None:
    saved = stem.with_suffix(".json")
    if not saved.exists():
        if not (command := command_for(row, side, stem)):
            return None
        shutil.rmtree(stem, ignore_errors=True)  # A resumed run would seem faster than it is.
        saved.write_text(json.dumps(measured(command, stem.with_suffix(".log"))))
    return json.loads(saved.read_text())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("output_dir", type=Path)
    parser.add_argument("rows", nargs="*")
    parser.add_argument("--sizes", default=",".join(rows.SIZES))
    parser.add_argument("--sides", default=",".join(SIDES))
    options = parser.parse_intermixed_args()
    sides = options.sides.split(",")
    print(f"| Feature | Input | {' | '.join(sides)} |\n" + "|---" * (2 + len(sides)) + "|")
    for size in options.sizes.split(","):
        (folder := options.output_dir / size).mkdir(parents=True, exist_ok=True)
        for name, row in rows.for_size(size, options.data, options.output_dir).items():
            if options.rows and name not in options.rows:
                continue
            found = (cell(row, side, folder / f"{name}-{side}") for side in sides)
            shown = (f"{x['seconds']:.1f} s, {x['megabytes']:,.0f} MB" if x else "" for x in found)
            print(f"| {name} | {size} | {' | '.join(shown)} |", flush=True)


if __name__ == "__main__":
    main()
