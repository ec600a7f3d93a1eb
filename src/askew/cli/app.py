"""The Click application, with one command for each module."""

import pkgutil

import click

from askew import __version__
from askew.cli import messages
from askew.cli.parameters import build_command

COMMAND_NAMES = [
    "scan",
    "fit",
    "score",
    "compare",
    "discover",
    "embed",
    "export",
    "serve",
    "review",
    "detectors",
    "compile",
]


class CommandGroup(click.Group):
    """Loads only the command that is run, and lists the commands in the order of `COMMAND_NAMES`."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return COMMAND_NAMES

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command:
        if cmd_name not in COMMAND_NAMES:
            raise click.NoSuchCommand(cmd_name, possibilities=COMMAND_NAMES)
        return build_command(cmd_name, pkgutil.resolve_name(f"askew.cli.{cmd_name}:run_{cmd_name}"))


@click.group(cls=CommandGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, message="askew %(version)s", help="Show the version.")
def run_app() -> None:
    """Find anomalies in a table, a time series or images, with a reason and a p-value for each."""
    messages.printed_notes.clear()
