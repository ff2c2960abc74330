"""Runs `rota gridengine import`, which turns a Grid Engine cell's settings into a `rota.yaml`."""

from pathlib import Path

from rota.dialects.gridengine.importer import input_sources
from rota.dialects.gridengine.importer.convert import Imported, import_cell


def run_import(folder: Path | None, accounting: str | None, request: str | None) -> Imported:
    """Reads the dumps of qconf in `folder` or, without one, asks the live cell's qconf."""
    cell = input_sources.from_live_cell() if folder is None else input_sources.from_folder(folder)
    if request is not None:
        cell.request = input_sources.read_request(Path(request))
    return import_cell(cell, accounting)
