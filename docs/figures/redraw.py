"""Redraw the manual's figures. With --audit, rerun the audit for docs/coverage.md instead."""

import os
import sys
from pathlib import Path

from matplotlib import pyplot
from PIL import Image

import riskfit
from riskfit import lab, plots

HERE = Path(__file__).parent
PAGE, HEADING = HERE.parent / "coverage.md", "## The tables\n"


def save(write, name: str) -> None:
    """With a palette, which makes the file a third of the size."""
    path = HERE / f"{name}.png"
    write(path, dpi=110)
    with Image.open(path) as image:
        small = image.convert("RGB").quantize(128, Image.Quantize.FASTOCTREE)
    small.save(path, optimize=True)


def penguins() -> None:
    data = HERE.parents[1] / "examples" / "penguins.csv"
    save(riskfit.fit("body_mass_g ~ flipper_length_mm", data).plot(data).savefig, "penguins")
    model = riskfit.fit("body_mass_g ~ flipper_length_mm + species + sex", data)
    figure, axes = pyplot.subplots(1, 3, figsize=(11.5, 3.2), layout="constrained")
    plots.effect(model, data, "flipper_length_mm", axes[0])
    plots.actual(model, data, axes[1])
    plots.risk(model, axes[2])
    save(figure.savefig, "readme")


def main() -> None:
    if sys.argv[1:] == ["--audit"]:
        result = lab.audit(workers=os.cpu_count() or 1)
        save(result.save, "lab/audit")
        prose = PAGE.read_text(encoding="utf-8").partition(HEADING)[0]
        PAGE.write_text(f"{prose}{HEADING}\n{result}\n", encoding="utf-8")
        sys.exit(result.conclusion if result.facts["misses"] else 0)
    penguins()
    for name in lab.EXPERIMENTS:
        result = getattr(lab, name)()
        save(result.save, f"lab/{name}")
        print(f"{name}: {result.conclusion}", flush=True)


if __name__ == "__main__":
    main()
