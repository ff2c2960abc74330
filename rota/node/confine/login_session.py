"""Keeps a user's login session from closing while their jobs run in a scope of systemd's.

When a user's last session has no process left, systemd stops all of that user's scopes. Without
this process, `rota stop` and a logout would together kill the jobs.
"""

import select
import sys


def main() -> None:
    """Reads the scope's cgroup from standard input, and waits until that has no process."""
    if not (scope := sys.stdin.read()):
        return
    try:
        with open(f"{scope}/cgroup.events", "rb", buffering=0) as events:
            changes = select.poll()
            changes.register(events, select.POLLPRI)
            while b"populated 1" in events.read(4096):
                changes.poll()
                events.seek(0)
    except OSError:
        pass  # systemd has already removed the scope.
