"""Runs the steps of `rota gridengine import`, which turn a cell's settings into a `rota.yaml`."""

from pathlib import Path

from rota.dialects.gridengine.importer import queues, scheduler_config
from rota.dialects.gridengine.importer.accounting import import_accounting
from rota.dialects.gridengine.importer.checkpoints import import_checkpoints
from rota.dialects.gridengine.importer.input_sources import from_folder, from_live_cell, read_lines
from rota.dialects.gridengine.importer.qconf_parser import Cell
from rota.dialects.gridengine.importer.quotas import import_quotas
from rota.dialects.gridengine.importer.resources import Complexes
from rota.dialects.gridengine.importer.settings_builder import Draft
from rota.dialects.gridengine.importer.users_and_projects import import_share_tree, import_users
from rota.dialects.importing.yaml_writer import Imported, drop_invalid_keys, write


def run_import(folder: Path | None, accounting: str | None, request: str | None) -> Imported:
    """Reads the dumps of qconf in `folder` or, without one, asks the live cell's qconf."""
    cell = from_live_cell() if folder is None else from_folder(folder)
    if request is not None:
        cell.request = read_lines(Path(request))
    return import_cell(cell, accounting)


def import_cell(cell: Cell, accounting: str | None = None) -> Imported:
    draft = Draft(cell)
    complexes = Complexes(draft)

    scheduler_config.import_scheduler(draft, complexes)
    import_users(draft)
    import_share_tree(draft)
    queues.import_host_groups(draft)
    queues.import_environments(draft)
    queues.import_calendars(draft)
    import_checkpoints(draft)
    queues.import_queues(draft, complexes)
    complexes.import_hosts()
    complexes.import_definitions()
    queues.import_default_memory(draft, complexes.default_memory)
    import_quotas(draft, complexes)
    scheduler_config.import_cluster(draft)
    if cell.request:
        draft.section("gridengine")["request"] = cell.request
    _report_missing_dumps(draft)

    if accounting is not None:
        import_accounting(draft, accounting, drop_invalid_keys(draft).shares.half_life)
    return write(draft, "Imported from Grid Engine by `rota gridengine import`.")


def _report_missing_dumps(draft: Draft) -> None:
    cell = draft.cell
    for kind, names in cell.listed.items():
        missing = [name for name in names if name not in cell.all(kind)]
        if kind == "host configuration":
            draft.omissions += [f"host {name}: its own qconf -sconf" for name in names]
        elif kind not in ("operator", "manager") and missing:
            draft.omissions.append(f"{kind} {', '.join(missing)} (listed, but there is no dump)")
    draft.omissions += [f"{path} (not a dump that rota reads)" for path in cell.skipped]
