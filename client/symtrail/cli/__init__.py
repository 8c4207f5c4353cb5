"""The `symtrail` command."""

from typing import Any

import click

from symtrail.cli.compare import compare
from symtrail.cli.data import export, info, ingest, report
from symtrail.cli.discover import discover
from symtrail.cli.serve import serve
from symtrail.cli.train import train
from symtrail.errors import InvalidInputError, SymtrailError


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except SymtrailError as error:
            click.echo(f"Error: {error}", err=True)
            ctx.exit(2 if isinstance(error, InvalidInputError) else 1)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="symtrail")
def main() -> None:
    """Find a reinforcement-learning task's symmetries, and learn faster with them.

    Exit codes: 0 on success, 2 for bad arguments or input, 1 for any other failure.
    """


for command in (compare, discover, export, info, ingest, report, serve, train):
    main.add_command(command)
