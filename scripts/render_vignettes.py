"""Run the vignettes and write each as a Markdown page with its figures."""

import argparse
import os
import sys
from pathlib import Path

import jupytext
from nbconvert import MarkdownExporter
from nbconvert.preprocessors import ExecutePreprocessor
from nbconvert.writers import FilesWriter
from traitlets.config import Config

VIGNETTES = Path(__file__).resolve().parents[1] / "vignettes"
CONFIG = Config(
    # Markdown browsers strip the styles of HTML output, so tables are shown as text.
    NbConvertBase={"display_data_priority": ["image/png", "text/plain"]},
    KernelManager={"transport_encryption": "auto"},
)


def render_vignette(source: Path, output_directory: Path) -> None:
    notebook = jupytext.read(source)
    ExecutePreprocessor(config=CONFIG, coalesce_streams=True).preprocess(notebook)
    for cell in notebook.cells:
        for output in [out for out in cell.get("outputs", []) if out.get("name") == "stderr"]:
            sys.stderr.write(output.text)  # Warnings name local paths: show them here instead.
            cell.outputs.remove(output)
    names = {"unique_key": source.stem, "output_files_dir": "figures"}
    page, resources = MarkdownExporter(CONFIG).from_notebook_node(notebook, names)
    for stale in output_directory.glob(f"figures/{source.stem}_*.png"):
        stale.unlink()
    FilesWriter(build_directory=str(output_directory)).write(page, resources, source.stem)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sources", nargs="*", type=Path, help="by default, all the vignettes")
    parser.add_argument("--output", type=Path, default=VIGNETTES, help="directory for the pages")
    arguments = parser.parse_args()
    for source in arguments.sources or sorted(VIGNETTES.glob("*.py")):
        if source.stem.endswith("eicu") and not os.environ.get("DTRSTAT_EICU"):
            print(f"Skipped {source.name}: DTRSTAT_EICU names no directory of eICU tables.")
            continue
        render_vignette(source, arguments.output)
        print(f"Rendered {source.name}", flush=True)


if __name__ == "__main__":
    main()
