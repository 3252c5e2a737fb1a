"""The ``organloc`` command. Each module parses and prints; heavy imports wait until a command runs."""

import sys

import typer

from organloc.cli import evaluate_ct, locate, train_ct
from organloc.cli.audit import audit
from organloc.cli.crop import crop
from organloc.cli.evaluate_scout import evaluate_scout
from organloc.cli.index import index
from organloc.cli.scout import scout
from organloc.cli.simulate import simulate
from organloc.cli.train_scout import train_scout
from organloc.errors import InputError


def _group(help_text: str, *, completion: bool = False) -> typer.Typer:
    return typer.Typer(
        help=help_text,
        no_args_is_help=True,
        add_completion=completion,
        rich_markup_mode=None,  # plain help starts much faster
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )


app = _group(
    "Find organs in CT volumes and scouts. Research software, not a medical device.", completion=True
)
train = _group("Train a model on your own data.")
evaluate = _group("Measure a model against labelled data.")

app.command()(scout)
app.command()(simulate)
app.command()(audit)
train.command("scout")(train_scout)
evaluate.command("scout")(evaluate_scout)
app.command()(locate.locate)
app.command()(crop)
app.command()(index)
train.command("ct")(train_ct.train_ct)
evaluate.command("ct")(evaluate_ct.evaluate_ct)
app.add_typer(train, name="train")
app.add_typer(evaluate, name="evaluate")


def main() -> None:
    try:
        app(prog_name="organloc")
    except (InputError, OSError) as error:
        print(f"organloc: {error}", file=sys.stderr)
        sys.exit(1)
