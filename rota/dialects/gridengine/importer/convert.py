"""A whole cell, carried over part by part."""

from typing import NamedTuple

from rota.dialects.gridengine.importer import (
    queues,
    scheduler_config,
    users_and_projects,
    yaml_writer,
)
from rota.dialects.gridengine.importer.accounting import read_accounting
from rota.dialects.gridengine.importer.checkpoints import carry_checkpoints
from rota.dialects.gridengine.importer.qconf_parser import Cell
from rota.dialects.gridengine.importer.quotas import carry_quotas
from rota.dialects.gridengine.importer.resources import Complexes
from rota.dialects.gridengine.importer.settings_builder import Draft


class Imported(NamedTuple):
    yaml: str
    report: list[str]


def carry_over(cell: Cell, accounting: str | None = None) -> Imported:
    draft = Draft(cell)
    complexes = Complexes(draft)

    scheduler_config.carry_scheduler(draft, complexes)
    users_and_projects.carry_people(draft)
    users_and_projects.carry_share_tree(draft)
    queues.carry_host_groups(draft)
    queues.carry_environments(draft)
    queues.carry_calendars(draft)
    carry_checkpoints(draft)
    queues.carry_queues(draft, complexes)
    complexes.carry_hosts()
    complexes.carry_definitions()
    queues.carry_default_memory(draft, complexes.default_memory)
    carry_quotas(draft, complexes)
    scheduler_config.carry_cluster(draft)
    draft.section("gridengine")["request"] = cell.request
    _list_the_unread(draft)

    if accounting is not None:
        past = read_accounting(accounting, yaml_writer.settle(draft).shares.half_life)
        draft.section("scheduler")["first_job_id"] = past.last_job + 1
        draft.section("shares")["earlier_usage"] = past.usage
    return Imported(yaml_writer.write(draft), yaml_writer.report(draft))


def _list_the_unread(draft: Draft) -> None:
    cell = draft.cell
    for kind, names in cell.listed.items():
        missing = [name for name in names if name not in cell.all(kind)]
        if kind == "host configuration":
            draft.omissions += [f"host {name}: its own qconf -sconf" for name in names]
        elif kind not in ("operator", "manager") and missing:
            draft.omissions.append(f"{kind} {', '.join(missing)} (listed, but there is no dump)")
    draft.omissions += [f"{path} (not a dump that rota reads)" for path in cell.skipped]
