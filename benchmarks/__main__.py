"""Run every benchmark in turn; any options go to each of them."""

import subprocess
import sys

TIMINGS = ("speed", "scale", "calls", "wide", "events")

for name in (
    *TIMINGS,
    "regret",
    "tailoring",
    "ablation",
    "coverage",
    "sensitivity",
    "evidence",
    "robustness",
    "confounding",
    "positivity",
    "nonregular",
    "trials",
    "survival",
    "doses",
    "constraints",
    "data_checks",
    "paper",
    "he",
):
    print(f"\n## {name}", flush=True)
    subprocess.run([sys.executable, "-m", f"benchmarks.{name}", *sys.argv[1:]], check=True)
