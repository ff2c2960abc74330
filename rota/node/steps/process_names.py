"""Names the processes that rota adds to a step, so that a shepherd can tell them from the job's."""

from rota.node.processes import Process

WATCHDOG = b"rota-watchdog"  # It is a child of the step's driver.
SERVER = b"rota-server"
_AGENT = b"rota-step"


def agent_name(number: int) -> bytes:
    return b"%s%d" % (_AGENT, number % 1_000_000)  # Linux keeps 15 bytes of a name.


def set_own_name(name: bytes) -> None:
    with open("/proc/self/comm", "wb") as file:
        file.write(name)


def ranks(tree: list[Process], number: int | None = None) -> list[Process]:
    """Returns the first process of each rank, of one step or of all."""
    agents = {
        each.pid
        for each in tree
        if (each.name.startswith(_AGENT) if number is None else each.name == agent_name(number))
    }
    return [each for each in tree if each.parent in agents]


def without_helpers(tree: list[Process]) -> list[Process]:
    """Leaves out the processes that would pass a signal on, so that no rank gets it twice."""
    drivers = {each.parent for each in tree if each.name == WATCHDOG}
    return [
        each
        for each in tree
        if each.pid not in drivers and not each.name.startswith((WATCHDOG, SERVER, _AGENT))
    ]


def without_ranks(tree: list[Process]) -> list[Process]:
    """Leaves out everything below an agent. In `tree`, parents must come before their children."""
    above = {each.pid for each in tree if each.name.startswith(_AGENT)}
    kept = []
    for process in tree:
        if process.parent in above:
            above.add(process.pid)
        else:
            kept.append(process)
    return kept
