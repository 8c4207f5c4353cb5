"""Structured logs: an event's fixed name, and fields that say the rest."""

import json
import logging
from datetime import UTC, datetime
from functools import partial

_logger = logging.getLogger("symtrail")


def emit(level: int, event: str, *, traceback: bool = False, **fields: object) -> None:
    # The fields are in the message too, for a program that embeds the engine and logs its own way.
    details = "".join(f" {name}={value!r}" for name, value in fields.items())
    extra = {"event": event, "fields": fields}
    _logger.log(level, "%s%s", event, details, exc_info=traceback, extra=extra)


info = partial(emit, logging.INFO)
warning = partial(emit, logging.WARNING)
error = partial(emit, logging.ERROR)


class _JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "event": getattr(record, "event", None) or record.getMessage(),
            **getattr(record, "fields", {}),
        }
        if record.exc_info:
            line["traceback"] = self.formatException(record.exc_info)
        return json.dumps(line, default=str)


def write_to_stderr(level: str, as_json: bool) -> None:
    """Sends the whole process's logs and warnings there."""
    handler = logging.StreamHandler()
    plain = logging.Formatter("%(asctime)s %(levelname)s %(message)s")
    handler.setFormatter(_JsonLines() if as_json else plain)
    logging.basicConfig(handlers=[handler], force=True)
    logging.captureWarnings(True)
    _logger.setLevel(level.upper())
