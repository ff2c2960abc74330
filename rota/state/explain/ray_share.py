"""Tells the owner of a job that waits for Ray how the cluster is split between Ray and rota."""

from rota.model.cluster.ray_capacity import Capacity
from rota.model.jobs.job import Cause
from rota.model.units import Moment, plural
from rota.policies.backfill import earliest_start
from rota.policies.explain.blocking_reasons import Reason
from rota.policies.order.job_categories import Category
from rota.state.hosts import ray_guarantee
from rota.state.tables import Tables


def explain(tables: Tables, category: Category, reasons: list[Reason], now: Moment) -> list[Cause]:
    """Returns nothing unless Ray holds something that the job lacks."""
    is_too_wide = _fits_only_larger_leases(tables, category, now)
    if not is_too_wide and not any(reason.cause.code == "ray" for reason in reasons):
        return []

    view, has_gpus = ray_guarantee.summary(tables), bool(category.request.resources.gpu_count)
    in_use = Capacity.sum(ray_guarantee.used_on(host) for host in tables.hosts if host.up)
    nouns = {"cpus": "CPU", "gpus": "GPU"} if has_gpus else {"cpus": "CPU"}

    def in_words(amount: Capacity) -> str:
        return " and ".join(plural(getattr(amount, key), noun) for key, noun in nouns.items())

    split = (
        f"of the cluster's {in_words(view.total)}, Ray has {in_words(view.total - view.leased)}; "
        f"rota has {in_words(view.leased)}, and is guaranteed {in_words(view.guaranteed)} "
        "(ray.guarantee in rota.yaml)"
    )
    key = "gpus" if has_gpus else "cpus"
    if not getattr(view.guaranteed, key):
        outlook = f"with no {nouns[key]} guaranteed, rota gets only what Ray's work leaves free"
    elif getattr(view.guaranteed - in_use, key) or is_too_wide:
        outlook = "rota takes what it needs as Ray's tasks end, but Ray's actors may never end"
        if tables.settings.ray.lend_idle:
            outlook += "; ray.lend_idle: false keeps the guaranteed part from them"
    else:
        outlook = "rota's jobs use its guarantee, so it gets more only if Ray's work leaves it free"
    return [Cause("ray_share", split), Cause("ray_guarantee", outlook)]


def _fits_only_larger_leases(tables: Tables, category: Category, now: Moment) -> bool:
    hosts = tables.hosts
    partly_held = [host for host in hosts if host.lease is not None and host.up]
    if not partly_held or earliest_start.find(hosts.placer, category, now) is not None:
        return False
    with hosts.as_if_leased(dict.fromkeys(partly_held)):
        return earliest_start.find(hosts.placer, category, now) is not None
