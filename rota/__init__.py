"""rota, a batch scheduler made of Ray actors.

This package exports the Python API, which begins with `rota.connect()`. Each name is imported on
first use, because every command and shepherd imports the package, and most need none of the names.
"""

__version__ = "0.1.0"

TYPE_CHECKING = False
if TYPE_CHECKING:
    from rota.client.cluster import Cluster, connect
    from rota.client.dispatcher import WorkerLost
    from rota.client.executor import Executor
    from rota.client.job import Job
    from rota.client.record import Record
    from rota.model.errors import Invalid, JobFailed, NotFound, Refused, RotaError, Unreachable
    from rota.model.priority import QueuedJob

__all__ = [
    "Cluster",
    "Executor",
    "Invalid",
    "Job",
    "JobFailed",
    "NotFound",
    "QueuedJob",
    "Record",
    "Refused",
    "RotaError",
    "Unreachable",
    "WorkerLost",
    "connect",
]

_MODULES = {
    "Cluster": "client.cluster",
    "connect": "client.cluster",
    "Executor": "client.executor",
    "WorkerLost": "client.dispatcher",
    "Job": "client.job",
    "Record": "client.record",
    "QueuedJob": "model.priority",
}


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module 'rota' has no attribute '{name}'")
    from importlib import import_module

    return getattr(import_module(f"rota.{_MODULES.get(name, 'model.errors')}"), name)
