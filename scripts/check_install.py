"""Run the README's example outside the checkout, installed from a wheel and from a git URL."""

import re
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


def main() -> None:
    example = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[0]
    with tempfile.TemporaryDirectory() as directory:

        def run_command(*command: str | Path) -> str:
            return subprocess.check_output(command, cwd=directory, text=True)

        run_command(sys.executable, "-m", "build", "--outdir", directory, ROOT)
        venv.create(Path(directory, "env"), with_pip=True)
        python = Path(directory, "env", "bin", "python")
        pip = (python, "-m", "pip", "--quiet", "--disable-pip-version-check")
        for source in (next(Path(directory).glob("*.whl")), f"git+{ROOT.as_uri()}"):
            run_command(*pip, "install", source)
            if "Learned regime" not in run_command(
                python, "-W", "error::UserWarning", "-c", example
            ):
                sys.exit(f"The README's example printed no summary when installed from {source}.")
            run_command(*pip, "uninstall", "--yes", "dtrstat")
            print(f"The README's example runs when installed from {source}.")


if __name__ == "__main__":
    main()
