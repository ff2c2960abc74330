"""Imports the configurations of the scheduler (`qconf -ssconf`) and the cluster (`-sconf`)."""

import re

from rota.dialects.gridengine.config_name_mapping import RESERVED_USAGE, SLOT_SEARCHES, WEIGHTS
from rota.dialects.gridengine.importer.qconf_parser import Dump
from rota.dialects.gridengine.importer.resources import Complexes
from rota.dialects.gridengine.importer.settings_builder import Draft

_NO_DECAY = "36500d"
# With these values, the keys that rota lacks make no difference, so they are not reported.
_INERT_IN_SCHEDULER = {
    "schedule_interval": "0:0:15",
    "schedd_job_info": "true|false",
    "flush_submit_sec": "0",
    "flush_finish_sec": "0",
    "reprioritize_interval": "0:0:0",
    "max_functional_jobs_to_schedule": "200",
    "report_pjob_tickets": "TRUE",
    "max_pending_tasks_per_job": "50",
}
_INERT_IN_CLUSTER = {
    "shell_start_mode": "unix_behavior",
    "min_uid": "0",
    "min_gid": "0",
    "enforce_project": "false",
    "enforce_user": "auto|false",
    "load_report_time": "00:00:40",
    "max_unheard": "00:05:00",
    "reschedule_unknown": "00:00:00",
    "max_aj_tasks": "0|75000",
    "max_jobs": "0",
    "max_advance_reservations": "0",
    "auto_user_oticket": "0",
    "auto_user_fshare": "0",
    "delegated_file_staging": "false",
    **dict.fromkeys(("qlogin_command", "rlogin_command", "rsh_command"), "builtin"),
    **dict.fromkeys(("qlogin_daemon", "rlogin_daemon", "rsh_daemon"), "builtin"),
}
# These keys concern only Grid Engine's own daemons and files, so they are never reported.
_HOUSEKEEPING = (
    "xterm", "loglevel", "reporting_params", "finished_jobs", "gid_range",
    "auto_user_delete_time", "jsv_allowed_mod",
)  # fmt: skip


def import_scheduler(draft: Draft, complexes: Complexes) -> None:
    if (dump := draft.cell.all("scheduler").get("")) is None:
        draft.omissions.append("scheduler (there is no dump of qconf -ssconf)")
        return
    for key, (*sections, ours) in WEIGHTS.items():
        if key in dump.fields:
            draft.section(*sections)[ours] = dump.take(key).number()
    draft.section("tickets").update(
        hierarchy=dump.take("policy_hierarchy", "OFS").text,
        divide_functional=dump.take("share_functional_shares", "TRUE").flag(),
        divide_override=dump.take("share_override_tickets", "TRUE").flag(),
    )
    draft.section("caps")["running_per_user"] = dump.take("maxujobs", "0").whole() or None
    _shares(draft, dump)
    _load(draft, complexes, dump)
    _backfill(draft, dump)
    draft.omit_rest(dump, _INERT_IN_SCHEDULER)


def import_cluster(draft: Draft) -> None:
    if (dump := draft.cell.all("cluster").get("")) is None:
        draft.omissions.append("cluster (there is no dump of qconf -sconf)")
        return
    if not (mailer := dump.take("mailer")).is_none:
        draft.section("jobs")["mailer"] = mailer.text
    draft.section("access").update(
        users=draft.users(dump.take("user_lists")),
        excluded_users=draft.excluded_users(dump.take("xuser_lists")),
    )
    draft.section("caps").update(
        running_per_array=dump.take("max_aj_instances", "0").whole() or None,
        queued_per_user=dump.take("max_u_jobs", "0").whole() or None,
    )
    draft.section("execution")["reprioritize"] = dump.take("reprioritize", "0").flag()

    parameters = dump.take("execd_params")
    for name, value in parameters.pairs().items():
        usage = draft.section("shares").get("usage")
        if name.upper() == RESERVED_USAGE and usage:
            if not value.text or value.flag():
                usage["slots"], usage["cpu"] = usage["cpu"], 0
        else:
            draft.omit(dump, parameters.with_text(f"{name}={value.text}"))
    for key in _HOUSEKEEPING:
        dump.take(key)
    draft.omit_rest(dump, _INERT_IN_CLUSTER)


def _shares(draft: Draft, dump: Dump) -> None:
    hours = dump.take("halftime", "168").number()
    weights = dump.take("usage_weight_list", "cpu=1").pairs()
    usage: dict[str, float] = {"slots": 0, "gpus": 0}
    for theirs, ours in (("wallclock", "slots"), ("cpu", "cpu"), ("mem", "memory"), ("io", "io")):
        usage[ours] = weights.pop(theirs).number() if theirs in weights else 0
    for name, weight in weights.items():
        draft.omit(dump, weight.with_text(f"{name}={weight.text}"))
    half_life = f"{hours}h" if hours else _NO_DECAY
    draft.section("shares").update(rule="gridengine", half_life=half_life, usage=usage)
    if draft.section("tickets").get("share_tree") and not draft.cell.all("share node"):
        draft.differences.append("scheduler: with no share tree, all users have equal shares")


def _load(draft: Draft, complexes: Complexes, dump: Dump) -> None:
    def renamed(found: re.Match[str]) -> str:
        name = complexes.name_of(found[1])
        return "cpus_free" if name == "slots" else name

    load = draft.section("load")
    load["sort"] = "load" if dump.take("queue_sort_method", "load").text == "load" else "sequence"
    if not (formula := dump.take("load_formula")).is_none:
        load["formula"] = re.sub(r"\$?\b([A-Za-z_]\w*)", renamed, formula.text)
    adjustments = complexes.values(dump.take("job_load_adjustments"))
    if (decay := dump.take("load_adjustment_decay_time", "0:7:30")).seconds():
        load.update(adjustments=adjustments, adjustment_decay=decay.duration())


def _backfill(draft: Draft, dump: Dump) -> None:
    backfill = draft.section("backfill")
    reservations = backfill["reservations"] = dump.take("max_reservation", "0").whole()
    if reservations:
        draft.differences.append("scheduler: any waiting job can reserve room, even without -R y")
    if not (duration := dump.take("default_duration", "INFINITY")).is_infinite:
        backfill["default_duration"] = duration.duration()
    elif reservations:
        draft.omit(dump, duration, "rota plans with backfill.default_duration")

    parameters = dump.take("params")
    searches = {theirs: ours for ours, theirs in SLOT_SEARCHES.items()}
    for name, value in parameters.pairs().items():
        if name.upper() == "DURATION_OFFSET":
            backfill["offset"] = value.duration()
        elif name.upper() == "PE_RANGE_ALG" and value.text in searches:
            draft.section("scheduler")["slot_search"] = searches[value.text]
        else:
            draft.omit(dump, parameters.with_text(f"{name}={value.text}"))
