"""`symtrail serve`."""

import signal
import threading

import click


@click.command()
@click.option(
    "--listen",
    metavar="HOST:PORT",
    default="127.0.0.1:50051",
    show_default=True,
    help="Where to accept gRPC calls. Port 0 picks a free one.",
)
def serve(listen: str) -> None:
    """Serve detectors over gRPC until interrupted."""
    from symtrail_server.engine import Engine
    from symtrail_server.server import Server

    stopping = threading.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stopping.set())
    with Server(Engine(background=True), listen) as server:
        click.echo(f"symtrail is listening on {server.address}")
        stopping.wait()
