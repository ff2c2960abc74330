"""Finds and loads the job orders that a site has installed as entry points."""

from importlib.metadata import entry_points

from rota.model.priority import OrderFunction, QueuedJob

GROUP = "rota.orders"


def installed_orders() -> set[str]:
    return entry_points(group=GROUP).names


def load_order(name: str) -> OrderFunction:
    """An order that cannot be loaded fails when called. The cycle reports that and goes on."""
    try:
        function: OrderFunction = entry_points(group=GROUP)[name].load()
    except (Exception, SystemExit) as error:
        problem = f"it cannot be loaded: {error!r}"

        def function(_: QueuedJob) -> float:
            raise ImportError(problem)

    return function
