"""Write the simulated sepsis cohort and its dictionary into this folder."""

from pathlib import Path

from dtrstat.datasets import load_sepsis, sepsis_dictionary

if __name__ == "__main__":
    for name, table in (("sepsis", load_sepsis()), ("sepsis_dictionary", sepsis_dictionary())):
        table.to_csv(Path(__file__).with_name(f"{name}.csv"), index=False, lineterminator="\n")
