"""Rewrite the output shown in README.md by running the example above it."""

import re
from contextlib import redirect_stdout
from io import StringIO
from pathlib import Path

README = Path(__file__).resolve().parents[1] / "README.md"
EXAMPLE = re.compile(r"^```python\n(?P<code>.*?)^```\s+```text\n(?P<output>.*?)^```", re.M | re.S)


def update_output(text: str) -> str:
    """Return the Markdown `text` with the real output of its first example in the next block."""
    if (example := EXAMPLE.search(text)) is None:
        raise ValueError("README.md has no python block followed by a text block.")
    with redirect_stdout(StringIO()) as output:
        exec(example["code"], {"__name__": "__main__"})
    return text[: example.start("output")] + output.getvalue() + text[example.end("output") :]


if __name__ == "__main__":
    updated = update_output(README.read_text(encoding="utf-8"))
    README.write_text(updated, encoding="utf-8", newline="\n")
