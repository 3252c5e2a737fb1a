"""The ``organloc`` command. Each module parses and prints; heavy imports wait until a command runs."""

import atexit
import gc
import os
import signal
import sys
from typing import Annotated

import typer

from organloc import __version__
from organloc.cli.audit import audit
from organloc.cli.common import note
from organloc.cli.crop import crop
from organloc.cli.dataset import dataset, uncrop
from organloc.cli.demo import demo
from organloc.cli.evaluate import evaluate_ct, evaluate_scout
from organloc.cli.index import index
from organloc.cli.locate import locate
from organloc.cli.scout import scout
from organloc.cli.simulate import simulate
from organloc.cli.train_ct import train_ct
from organloc.cli.train_scout import train_scout
from organloc.core.errors import InputError


def _group(help_text: str, *, completion: bool = False) -> typer.Typer:
    return typer.Typer(
        help=help_text,
        no_args_is_help=True,
        add_completion=completion,
        rich_markup_mode=None,  # plain help starts much faster
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )


def _print_version(wanted: bool) -> None:
    if wanted:
        typer.echo(f"organloc {__version__}")
        raise typer.Exit


def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Those that come before a command."""


app = _group(
    "Find organs in CT volumes and scouts. Research software, not a medical device.\n\n"
    "Start with `organloc demo`. `organloc COMMAND --help` has examples.",
    completion=True,
)
app.callback()(_options)
for command in (demo, locate, crop, scout, simulate, audit, index, dataset, uncrop):
    app.command()(command)

train = _group("Train a model on your own data.")
train.command("ct")(train_ct)
train.command("scout")(train_scout)
app.add_typer(train, name="train")

evaluate = _group("Measure a model against labelled data.")
evaluate.command("ct")(evaluate_ct)
evaluate.command("scout")(evaluate_scout)
app.add_typer(evaluate, name="evaluate")


def main() -> None:
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # its idle threads spin, which slows the start
    gc.set_threshold(50_000)  # imports make many objects and no garbage
    atexit.register(gc.freeze)  # nor is there any use in collecting at the end
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))  # so that unfinished files go
    try:
        app(prog_name="organloc")
    except (InputError, OSError) as error:
        note(f"organloc: {error}")
        sys.exit(1)
