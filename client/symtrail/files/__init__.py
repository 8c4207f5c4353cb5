"""Episodes in files: reading Minari data sets, npz files and tables, and exporting."""

from symtrail.files.exporting import export
from symtrail.files.ingesting import Ingested, ingest, is_data

__all__ = ["Ingested", "export", "ingest", "is_data"]
