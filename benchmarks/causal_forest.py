"""Run grf's causal forest, by backward induction, in an R process."""

import shutil
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from dtrstat.datasets import Simulation

_SCRIPT = Path(__file__).with_suffix(".R")


def has_grf() -> bool:
    """Return whether `Rscript` is on the PATH and can load grf."""
    command = ["Rscript", "-e", "library(grf)"]
    return bool(shutil.which("Rscript")) and not (
        subprocess.run(command, capture_output=True, check=False).returncode
    )


def measure_causal_forest(
    sim: Simulation, data: pd.DataFrame, scoring_patients: int
) -> tuple[float, float]:
    """Fit `data`; return the regret on `scoring_patients` of `sim`, and the fit's CPU seconds."""
    histories = [list(data)[: list(data).index(stage.treatment)] for stage in sim.stages]
    with TemporaryDirectory() as name:
        directory = Path(name)
        for number, (stage, columns) in enumerate(zip(sim.stages, histories, strict=True), start=1):
            reward = data[stage.outcome] * (1 if sim.maximize else -1) if stage.outcome else 0
            arm = pd.Index(stage.arms).get_indexer(pd.Index(data[stage.treatment]))
            table = pd.DataFrame({"reward": reward, "arm": arm}).join(data[columns])
            table.to_csv(directory / f"stage_{number}.csv", index=False)
        pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        with subprocess.Popen(["Rscript", _SCRIPT, directory], text=True, **pipes) as process:
            requests, replies = process.stdin, process.stdout
            assert requests is not None
            assert replies is not None
            seconds = float(replies.readline())

            class ForestRegime:
                def predict(self, data: pd.DataFrame, stage: int) -> NDArray[Any]:
                    data[histories[stage - 1]].to_csv(directory / "history.csv", index=False)
                    print(stage, file=requests, flush=True)
                    indices = np.array(replies.readline().split(), int)
                    return np.array(sim.stages[stage - 1].arms)[indices]

            return sim.regret(ForestRegime(), scoring_patients), seconds
