"""Redraw the lab's figures. With --audit, rerun the audit for docs/coverage.md instead."""

import os
import sys
from pathlib import Path

from PIL import Image

from riskfit import lab

HERE = Path(__file__).parent
PAGE, HEADING = HERE.parents[1] / "coverage.md", "## The tables\n"


def save(result: lab.Result, name: str) -> None:
    """With a palette, which makes the file a third of the size."""
    path = HERE / f"{name}.png"
    result.save(path, dpi=110)
    with Image.open(path) as image:
        small = image.convert("RGB").quantize(128, Image.Quantize.FASTOCTREE)
    small.save(path, optimize=True)


def main() -> None:
    if sys.argv[1:] == ["--audit"]:
        result = lab.audit(workers=os.cpu_count() or 1)
        save(result, "audit")
        prose = PAGE.read_text(encoding="utf-8").partition(HEADING)[0]
        PAGE.write_text(f"{prose}{HEADING}\n{result}\n", encoding="utf-8")
        sys.exit(result.conclusion if result.facts["misses"] else 0)
    for name in lab.EXPERIMENTS:
        result = getattr(lab, name)()
        save(result, name)
        print(f"{name}: {result.conclusion}", flush=True)


if __name__ == "__main__":
    main()
