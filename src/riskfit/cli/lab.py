"""The command that runs the lab's experiments. The lab itself is loaded only when it runs."""

import sys
from collections.abc import Callable
from dataclasses import astuple
from inspect import signature
from pathlib import Path
from textwrap import fill
from typing import Annotated, Any

from typer import Argument, Option

from riskfit.cli import options as o
from riskfit.errors import RiskfitError, printable, quoted, suggestion
from riskfit.tables import input_files
from riskfit.threads import allowed_threads

SIZES = Option(None, "--sizes", "--n", "-n", metavar="N,N", help="Rows in a sample, as in 50,200.")


def lab(
    experiment: Annotated[
        str | None, Argument(metavar="[EXPERIMENT]", help="Left out, they are listed.")
    ] = None,
    population: str | None = o.option("NAME", "A named population."),
    p: int | None = Option(
        None, "--p", "-p", metavar="N", help="Its coefficients, with the intercept."
    ),
    data: str | None = o.option("FILE", "Sample this table's rows instead."),
    formula: str | None = Option(
        None, "--formula", metavar="FORMULA", help="The formula for that table."
    ),
    sizes: list[str] | None = SIZES,
    replicates: int | None = o.option("N", "Samples of each size."),
    seed: int = o.option("N", "Fixes the samples.", 0),
    radius: float | None = o.option("R", "uniform: the ball's radius."),
    degree: int | None = o.option("N", "overfitting, headroom: the highest degree."),
    studies: list[str] | None = o.option(
        "NAME,NAME", "coverage: rows, weights, clusters, predictions, comparisons."
    ),
    audit: bool = Option(
        False, "--audit", help="coverage: every population; fails if a floor is missed."
    ),
    plot: str | None = o.option("FILE", "Save the figure: .png, .svg or .pdf."),
    as_json: bool = o.JSON,
    reading: o.Reading = o.GROUP,
) -> None:
    """Run an experiment on a population whose true risk is known.

    \b
    Examples:
      riskfit lab
      riskfit lab regret --population t5 --sizes 50,200,800 --plot regret.png
      riskfit lab coverage --data sales.csv --formula "log(price) ~ area" --sizes 500
      riskfit lab coverage --audit
    """
    from riskfit import lab as library

    given: dict[str, Any] = {"population": population, "data": data, "p": p, "sizes": _sizes(sizes)}
    given.update(replicates=replicates, radius=radius, degree=degree, studies=_items(studies))
    chosen = {name: value for name, value in given.items() if value is not None}
    if experiment is None:
        if chosen or audit or plot or formula:
            raise RiskfitError("Name an experiment. riskfit lab, alone, lists them.")
        return _list(library, as_json)
    if (name := experiment.lower()) not in library.EXPERIMENTS:
        advice = suggestion(experiment, library.EXPERIMENTS)
        raise RiskfitError(f"There is no experiment called {quoted(experiment)}. {advice}")
    if audit and name != "coverage":
        raise RiskfitError(f"--audit is an option of coverage, not of {name}.")
    run = library.audit if audit else getattr(library, name)
    arguments = _arguments(run, "coverage --audit" if audit else name, chosen)
    if (data is None) != (formula is None) or (data is not None and population is not None):
        raise RiskfitError("Give either --population, or both --data and --formula.")
    if data is None and any(astuple(reading)):
        raise RiskfitError(
            "--encoding, --sheet, --separator, --decimal and --date-order need --data."
        )
    files = None if data is None else reading.source(data)
    if plot is not None:
        _check_plot(plot, files)
    if files is not None:
        encoding = reading.encoding or "utf-8"
        arguments["population"] = library.population(files, formula, encoding=encoding)
    result = run(seed=seed, **arguments, **({"workers": allowed_threads()} if audit else {}))
    if as_json:
        about = {"experiment": name, "title": result.title, "table": result.table.to_dicts()}
        o.print_json(about | {"facts": dict(result.facts), "conclusion": result.conclusion})
    else:
        print(result, flush=True)
    if plot is not None:
        result.save(plot)
    if audit and result.facts["misses"]:
        sys.exit("Error: The audit failed.")
    return None


def _items(texts: list[str] | None) -> list[str] | None:
    return [item for text in texts for item in text.replace(",", " ").split()] if texts else None


def _sizes(texts: list[str] | None) -> list[int] | None:
    if (items := _items(texts)) is None:
        return None
    # 1,000 would otherwise be read as the sizes 1 and 0.
    if not items or not all(i.isdecimal() and len(i) < 20 and i[0] != "0" for i in items):
        shown = quoted(" ".join(texts or ()))
        raise RiskfitError(f"--sizes takes whole numbers of rows, as in 50,200,1000, not {shown}.")
    return list(map(int, items))


def _arguments(run: Callable[..., Any], name: str, chosen: dict[str, Any]) -> dict[str, Any]:
    """The options under the experiment's own names. One that it lacks is refused."""
    known, arguments = signature(run).parameters, {}
    for option, value in chosen.items():
        parameter = "population" if option == "data" else option
        if option == "sizes" and "n" in known:
            if len(value) > 1:
                raise RiskfitError(f"{name} uses one sample size, but --sizes has {len(value)}.")
            parameter, value = "n", value[0]
        if parameter not in known:
            raise RiskfitError(f"--{option} is not an option of {name}.")
        arguments[parameter] = value
    return arguments


def _check_plot(path: str, files: object) -> None:
    """Refuse a figure's path that cannot be written, before a run that may be long."""
    from riskfit.show.style import figure_format

    figure_format(path)
    target = Path(path).expanduser().resolve()
    if not target.parent.is_dir():
        raise RiskfitError(f"Cannot write {printable(path)}: its folder does not exist.")
    if files is not None and target in (file.resolve() for file in input_files(files)):
        raise RiskfitError(f"Cannot write {printable(path)}: it is also the data.")


def _list(library: Any, as_json: bool) -> None:
    texts = {name: getattr(library, name).__doc__ or "" for name in library.EXPERIMENTS}
    about = {name: text.partition("\n")[0] for name, text in texts.items()}
    if as_json:
        o.print_json({"experiments": about, "populations": library.POPULATIONS})
        return
    print("Experiments, each of which builds on the last. Run one with: riskfit lab NAME\n")
    for name, text in about.items():
        print(fill(f"  {name:<15}{text}", 100, subsequent_indent=" " * 17))
    print("\n" + fill("Populations: " + ", ".join(library.POPULATIONS), 100))
