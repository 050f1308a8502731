"""A warm call from Python beside its peers, which take turns. `scripts/bench python` runs it."""

import os
import statistics
import subprocess
import tempfile
import time

import sandlock

import cofferdam

ROUNDS = 1001

with tempfile.TemporaryDirectory() as project, tempfile.TemporaryDirectory() as state:
    os.environ["XDG_STATE_HOME"] = state
    subprocess.run(["git", "init", "-q", project], check=True)
    peer = sandlock.Sandbox(fs_readable=["/usr", "/lib", "/lib64", "/bin", "/etc"], fs_writable=[project])
    with cofferdam.Session(project, provider="linux") as session:
        sides = {
            "subprocess.run": lambda: subprocess.run(["true"], capture_output=True).returncode == 0,
            "session.run": lambda: session.run(["true"]).success,
            "sandlock": lambda: peer.run(["true"]).success,
        }
        times: dict[str, list[float]] = {name: [] for name in sides}
        for _ in range(ROUNDS):
            for name, side in sides.items():
                began = time.perf_counter()
                assert side(), name
                times[name].append(time.perf_counter() - began)

medians = {name: statistics.median(all_times) * 1000 for name, all_times in times.items()}
ours = medians.pop("session.run")
for name, theirs in medians.items():
    print(f"| warm session.run | linux | {ours:.2f} ms | {name} | {theirs:.2f} ms | {ours / theirs:.3f} |")
