"""A site's own orders, found by entry point."""

from importlib.metadata import entry_points

from rota.model.priority import OrderFunction, QueuedJob

GROUP = "rota.orders"


def installed_orders() -> set[str]:
    return entry_points(group=GROUP).names


def load_order(name: str) -> OrderFunction:
    """One that cannot be loaded fails when it is called, which the cycle reports and survives."""
    try:
        function: OrderFunction = entry_points(group=GROUP)[name].load()
    except (Exception, SystemExit) as error:
        problem = f"it cannot be loaded: {error!r}"

        def function(_: QueuedJob) -> float:
            raise ImportError(problem)

    return function
