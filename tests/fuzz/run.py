"""Fuzz the parsers with atheris (`pip install atheris`), outside CI.

    python -m tests.fuzz.run DIRECTORY [--seconds 600] [TARGET...]

Each target runs for that many CPU-seconds, all concurrently. DIRECTORY keeps each one's corpus, log
and failing input.
"""

import argparse
import os
import re
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

DICTIONARY_TOKENS = [
    *("pm25", "PM2.5", "time", "humidity", "temp_f", "null", "NaN", "Infinity", "true", "1e999", "-1e308"),
    *("bver", "ug/m3", "mg/m3", "kPa", " GMT", "+01:00", "9999-12-31T23:59:59", "0001-01-01T00:00:00"),
]


def fuzz_target(name, directory, seconds):
    import atheris
    import numpy  # noqa: F401  (before the instrumented imports)

    with atheris.instrument_imports(include=["hazecast_edge", "hazecast_trainer.readers"]):
        from hazecast_edge.common.errors import BadMessageError
        from tests.fuzz.targets import TARGETS

    target, seeds = TARGETS[name]()
    (corpus := directory / name).mkdir(exist_ok=True)
    for number, seed in enumerate(seeds):
        (corpus / f"seed-{number}").write_bytes(seed)
    (dictionary_path := directory / f"{name}.dict").write_text(
        "".join(f'"{token}"\n' for token in DICTIONARY_TOKENS)
    )

    def run_input(data):
        # libFuzzer's own limit is in wall time. On this signal it prints its statistics and exits with 0.
        if time.process_time() > seconds:
            signal.raise_signal(signal.SIGUSR1)
        with suppress(BadMessageError):
            target(data)

    limits = ["-timeout=120", "-rss_limit_mb=1024", "-max_len=4096"]
    output = [f"-artifact_prefix={directory / name}-", "-print_final_stats=1"]
    atheris.Setup([sys.argv[0], str(corpus), f"-dict={dictionary_path}", *limits, *output], run_input)
    atheris.Fuzz()


def run_all(names, directory, seconds):
    processes = {}
    for name in names:
        with (directory / f"{name}.log").open("w") as log:
            command = [
                sys.executable,
                "-m",
                "tests.fuzz.run",
                directory,
                name,
                f"--seconds={seconds}",
                "--child",
            ]
            processes[name] = subprocess.Popen(command, stdout=log, stderr=log)
    failed = False
    for name, process in processes.items():
        _, status, usage = os.wait4(process.pid, 0)
        runs = re.findall(
            r"number_of_executed_units: (\d+)", (directory / f"{name}.log").read_text(errors="replace")
        )
        outcome = f"FAILED: see {directory / name}.log" if status else "passed"
        input_count, cpu_seconds = int(runs[0]) if runs else 0, usage.ru_utime + usage.ru_stime
        print(f"{name:<8} {input_count:>11,} inputs {cpu_seconds:5.0f} CPU s  {outcome}")
        failed |= bool(status)
    return failed


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path)
    parser.add_argument("targets", nargs="*")
    parser.add_argument("--seconds", type=int, default=600)
    parser.add_argument("--child", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_intermixed_args()
    options.directory.mkdir(parents=True, exist_ok=True)
    if options.child:
        return fuzz_target(options.targets[0], options.directory, options.seconds)
    from tests.fuzz.targets import TARGETS

    return run_all(options.targets or TARGETS, options.directory, options.seconds)


if __name__ == "__main__":
    sys.exit(main())
