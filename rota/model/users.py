"""Who is asking, and whose usage a job is."""

from msgspec import Struct

Account = tuple[str, str]  # a user and a project; "" is no project


class Caller(Struct, frozen=True):
    user: str
    unix_groups: frozenset[str] = frozenset()
    started_cluster: bool = False  # which makes them an operator
    is_shared_root: bool = False  # root, on a cluster that runs jobs as their submitters
