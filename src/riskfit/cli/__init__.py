"""The command line: results on standard output, and a refusal as a few lines on standard error."""

import atexit
import gc
import os
import signal
import sys

import typer

import riskfit
from riskfit.cli.commands import check, compare, evaluate, explain, fit, predict, sql
from riskfit.cli.lab import lab
from riskfit.cli.options import with_groups
from riskfit.errors import RiskfitError, printable

INTERRUPTED = 130

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
for command in (fit, predict, explain, evaluate, compare, lab, check, sql):
    app.command()(with_groups(command))


def _show_version(asked: bool) -> None:
    if asked:
        print(f"riskfit {riskfit.__version__}")
        raise typer.Exit


@app.callback()
def overview(
    version: bool = typer.Option(
        False, "--version", callback=_show_version, is_eager=True, help="Show the version."
    ),
) -> None:
    """Fit a linear model, and say how well it will do on new data.

    \b
    Examples:
      riskfit fit sales.csv "log(price) ~ area + region" --save model.json
      riskfit predict model.json new.csv --interval 0.9 --scale response
      riskfit compare sales.csv "price ~ area" "price ~ area + region"
    """


def _terminate(number: int, _frame: object) -> None:
    """Unwind as for Ctrl-C, so that no partial file is left."""
    raise SystemExit(128 + number)


def main() -> None:
    # Searching the imported modules for garbage, now or at exit, would slow a small fit by half.
    gc.freeze()
    atexit.register(gc.freeze)
    signal.signal(signal.SIGTERM, _terminate)
    # A name that the terminal's encoding lacks is spelt out rather than fatal.
    getattr(sys.stdout, "reconfigure", dict)(errors="backslashreplace")
    try:
        # On Windows, Typer would expand a quoted glob, and the %% and * of a formula.
        app(prog_name="riskfit", windows_expand_args=False)
    except SystemExit as stop:
        if stop.code in (INTERRUPTED, 128 + signal.SIGTERM):
            # Python would wait for the blocks that other threads have in hand.
            os._exit(int(stop.code))
        raise
    except RiskfitError as error:
        sys.exit("Error: " + "\n".join(map(printable, str(error).split("\n"))))
    except MemoryError:
        sys.exit("Error: The machine ran out of memory. Use fewer columns or a smaller --memory.")
    except OSError as error:
        # Otherwise Python tries the same write again as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(f"Error: {printable(str(error))}")
