"""One self-contained HTML page about a detector."""

from symtrail.errors import MissingExtraError

try:
    import matplotlib  # noqa: F401
except ImportError:
    raise MissingExtraError("The report", "plot") from None

from symtrail.report.page import report

__all__ = ["report"]
