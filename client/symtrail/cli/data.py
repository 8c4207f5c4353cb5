"""`symtrail ingest`, `export`, `info` and `report`: commands on detectors that are kept."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import click

from symtrail import files
from symtrail.cli import options
from symtrail.errors import StorageError
from symtrail.files.exporting import FILES


@click.command()
@click.argument("path")
@click.option("--name", help="The detector to create or add to.  [default: the file's name]")
@click.option("--env", "env_id", metavar="ID", help="Take the spaces from this Gymnasium env.")
@options.env_arg_option
@options.decimal_option
@options.setting_options
@options.home_options
@options.json_option
def ingest(
    path: str,
    name: str | None,
    env_id: str | None,
    env_args: dict[str, Any],
    server: str | None,
    data_dir: str | None,
    as_json: bool,
    **chosen: Any,
) -> None:
    """Add the episodes in PATH to a detector.

    PATH is a Minari data set, an npz, or a CSV or Parquet table with one step per row. All of it
    is checked before any is added, and data that the detector already has is not counted again.
    """
    with options.connect_home(server, data_dir) as client:
        name, spaces = name or options.name_of(path), options.spaces_of(env_id, env_args)
        added = files.ingest(client, path, name, *spaces, progress=True, **chosen)
    if as_json:
        counted = "episodes", "steps", "repeated_steps"
        options.print_json({"name": name} | {key: getattr(added, key) for key in counted})
    elif added.repeated_steps == added.steps:
        click.echo(f"{name} already has these {added.steps:,} steps; nothing was added.")
    else:
        resumed = f", {added.repeated_steps:,} of them in an earlier run" * bool(
            added.repeated_steps
        )
        click.echo(f"Added {added.episodes:,} episodes to {name}: {added.steps:,} steps{resumed}.")


@click.command()
@click.argument("name")
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path))
@click.option("--only", multiple=True, type=click.Choice(list(FILES)), help="May be repeated.")
@options.home_options
@options.json_option
def export(
    name: str,
    folder: Path,
    only: tuple[str, ...],
    server: str | None,
    data_dir: str | None,
    as_json: bool,
) -> None:
    """Write the episodes, pairs and group of the detector NAME into FOLDER."""
    with options.connect_home(server, data_dir) as client:
        written = list(map(str, files.export(client, name, folder, only or FILES)))
    if as_json:
        options.print_json({"files": written})
    else:
        click.echo("\n".join(written) or f"{name} has no confirmed group, so nothing was written.")


@click.command()
@click.argument("name", required=False)
@options.home_options
@options.json_option
def info(name: str | None, server: str | None, data_dir: str | None, as_json: bool) -> None:
    """List the detectors, or say what the one called NAME has found."""
    with options.connect_home(server, data_dir) as client:
        if name is not None:
            options.print_findings(client.detector(name), as_json)
            return
        listed: list[dict[str, Any]] = []
        for each in client.detectors():
            try:
                listed.append(asdict(client.detector(each).info()))
            except StorageError as error:  # one damaged file must not hide the others
                listed.append({"name": each, "error": str(error)})
    if as_json:
        options.print_json({"detectors": listed})
        return
    columns = "episodes", "steps", "keys", "pairs", "group_order"
    width = max(len(entry["name"]) for entry in [{"name": "name"}, *listed])
    click.echo("name".ljust(width) + "".join(f"{c.split('_')[0]:>14}" for c in columns))
    for entry in listed:
        cells = (
            f"  {entry['error']}"
            if "error" in entry
            else "".join(f"{entry[c]:>14,}" for c in columns)
        )
        click.echo(entry["name"].ljust(width) + cells)


@click.command()
@click.argument("name")
@click.option("-o", "--output", type=options.OUTPUT_FILE, default="report.html", show_default=True)
@options.home_options
def report(name: str, output: Path, server: str | None, data_dir: str | None) -> None:
    """Write one self-contained HTML page about the detector NAME."""
    with options.connect_home(server, data_dir) as client:
        options.write_report(client.detector(name), output)
