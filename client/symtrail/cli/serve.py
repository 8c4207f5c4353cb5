"""`symtrail serve`."""

import gc
import os
import re
import signal
import sys
import time
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
import platformdirs

from symtrail.errors import InvalidInputError
from symtrail.wire.access import find_token

if TYPE_CHECKING:
    from symtrail_server.server import Server

_WAKE_SECONDS = 0.05
_SWITCH_SECONDS = 0.0005  # by default a read may wait 5 ms for a refresh to release the GIL
# Loading numba makes many objects that live for good. Scanning them took a sixth of a start.
_STARTING_GC_THRESHOLD = 500_000


def _size(_: click.Context, __: click.Parameter, given: str | None) -> int | None:
    if given is None:
        return None
    match = re.fullmatch(r"([0-9]{1,18}(?:\.[0-9]+)?) ?(?:([KMGT])(I?)B?|B?)", given.upper())
    power = " KMGT".index(match[2] or " ") if match else 0
    size = int(float(match[1]) * (1024 if match[3] else 1000) ** power) if match else 0
    if size < 1:
        raise click.BadParameter(f"expected a size such as 512MiB or 2GB, not {given!r}")
    return size


def _option(name: str, text: str, **details: Any) -> Any:
    """Each option can also be given as SYMTRAIL_SERVE_ and its name."""
    variable = f"SYMTRAIL_SERVE_{name[2:].upper().replace('-', '_')}"
    return click.option(name, help=text, envvar=variable, show_default=True, **details)


_FILE: dict[str, Any] = {"type": click.Path(exists=True, dir_okay=False, path_type=Path)}
_SIZE: dict[str, Any] = {"metavar": "SIZE", "callback": _size}
_COUNT = click.IntRange(1, 1_000_000)


@click.command()
@_option("--listen", "For gRPC. Port 0 picks one.", metavar="HOST:PORT", default="127.0.0.1:50051")
@_option("--metrics-listen", "For HTTP, or 'off'.", metavar="HOST:PORT", default="127.0.0.1:9464")
@_option("--data-dir", "On a local disk.  [default: the user's data folder]", metavar="DIR")
@_option("--in-memory", "Store nothing.", is_flag=True)
@_option("--ray", "Be a front end to this Ray cluster.", metavar="ADDRESS")
@_option("--token-file", "Require this bearer token, as SYMTRAIL_TOKEN does too.", **_FILE)
@_option("--tls-cert", "The server's certificate chain, as PEM.", **_FILE)
@_option("--tls-key", "Its private key.", **_FILE)
@_option("--tls-client-ca", "Require client certificates that this CA signed.", **_FILE)
@_option("--insecure", "Listen beyond loopback without TLS and authentication.", is_flag=True)
@_option("--max-detectors", "How many there may be.", type=_COUNT, default=1000)
@_option("--max-memory", "For all counts.  [default: a quarter of the memory]", **_SIZE)
@_option("--max-detector-memory", "For one's counts.  [default: half of --max-memory]", **_SIZE)
@_option("--max-log-size", "For one detector's episodes.", default="64GiB", **_SIZE)
@_option("--max-calls", "In progress at once; half for one connection.", type=_COUNT, default=256)
@_option("--max-streams", "Open at once.", type=_COUNT, default=1024)
@_option(
    "--snapshot-seconds",
    "Take a snapshot once it saves a restart this much counting; 0 for as often as possible.",
    type=click.FloatRange(0),
    default=0.2,
)
@_option("--log-format", "Of standard error.", type=click.Choice(["json", "text"]), default="json")
@_option("--log-level", "", type=click.Choice(["info", "warning", "error"]), default="info")
def serve(**given: Any) -> None:
    """Serve detectors over gRPC until interrupted.

    Each option may also be a variable, such as SYMTRAIL_SERVE_DATA_DIR.
    """
    # A flag, since a handler that took a lock could deadlock with the code that it interrupts.
    signals: list[int] = []
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda received, _: signals.append(received))
    sys.setswitchinterval(_SWITCH_SECONDS)
    usual = gc.get_threshold()
    gc.set_threshold(_STARTING_GC_THRESHOLD)
    with _server(given) as server:
        recovery = ThreadPoolExecutor(1, "recover").submit(server.recover)
        while not (signals or recovery.done()):
            wait([recovery], _WAKE_SECONDS)
        gc.freeze()
        gc.set_threshold(*usual)
        if not signals:
            recovery.result()
            metrics = server.metrics_address and f"\nmetrics are on {server.metrics_address}"
            click.echo(f"symtrail is listening on {server.address}{metrics or ''}")
        while not signals:
            time.sleep(_WAKE_SECONDS)
    # All is stored. A normal exit would wait for a refresh or a compilation that nobody needs.
    sys.stderr.flush()
    os._exit(0)


def _server(given: dict[str, Any]) -> "Server":
    from symtrail_server import logs
    from symtrail_server.engine import Engine
    from symtrail_server.limits import Limits
    from symtrail_server.security import Security
    from symtrail_server.server import Ports, Server

    logs.write_to_stderr(given["log_level"], given["log_format"] == "json")
    tls = given["tls_cert"], given["tls_key"], given["tls_client_ca"]
    security = Security(find_token(path=given["token_file"]), *tls, insecure=given["insecure"])
    metrics = None if given["metrics_listen"] == "off" else given["metrics_listen"]
    ports = Ports(given["listen"], metrics, security, given["max_calls"], given["max_streams"])
    limits = Limits.chosen(given)

    data_dir = given["data_dir"]
    if given["in_memory"] and (data_dir is not None or given["ray"]):
        raise InvalidInputError("--in-memory goes with neither --data-dir nor --ray")
    if not given["in_memory"] and data_dir is None:
        data_dir = platformdirs.user_data_dir("symtrail", appauthor=False)
    _allow_more_files()
    logs.info("opening", data_dir=data_dir, **vars(limits))
    if given["ray"]:
        from symtrail_server.cluster import RayPool

        chosen = {name: value for name, value in given.items() if name.startswith("max_")}
        return Server(RayPool(given["ray"], os.path.abspath(data_dir), chosen), ports, limits)
    engine = Engine(
        data_dir, background=True, limits=limits, snapshot_seconds=given["snapshot_seconds"]
    )
    return Server(engine, ports, limits)


def _allow_more_files() -> None:
    """Each detector keeps two open, and the usual soft limit is 1,024."""
    with suppress(ImportError, ValueError, OSError):
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        wanted = hard if hard != resource.RLIM_INFINITY else max(soft, 10_240)
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
