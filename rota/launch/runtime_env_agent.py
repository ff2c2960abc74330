"""Starts Ray's runtime environment agent only when its first request arrives.

The agent takes 50 MB, and only plain Ray programs that have a `runtime_env` need it. This program
runs in its place, by path, and imports little. It is given the agent's command line.

It listens on the agent's port, and passes the open socket on. If the port were free for a moment,
another user could listen there, and would be sent Ray's token.
"""

import os
import select
import sys
from _socket import SO_REUSEADDR, SOL_SOCKET, socket

_RUN_AGENT = """
import os, runpy, socket, sys

listener, port, sys.argv = int(sys.argv[1]), int(sys.argv[2]), sys.argv[3:]
os.set_inheritable(listener, False)
bind = socket.socket.bind

def bind_or_take_over(self, address):
    if address[1:] != (port,):
        return bind(self, address)
    os.dup2(listener, self.fileno(), inheritable=False)

socket.socket.bind = bind_or_take_over
sys.path[0] = os.path.dirname(sys.argv[0])
runpy.run_path(sys.argv[0], run_name="__main__")
"""


def main() -> None:
    agent = sys.argv[1:]
    options = dict(word.split("=", 1) for word in agent if "=" in word)
    port = options["--runtime-env-agent-port"]
    listener = socket()
    listener.setsockopt(SOL_SOCKET, SO_REUSEADDR, 1)
    listener.bind((options["--node-ip-address"], int(port)))
    listener.listen()
    select.select([listener], [], [])

    os.set_inheritable(listener.fileno(), True)
    script = next(at for at, word in enumerate(agent) if word.endswith(".py"))
    arguments = ["-c", _RUN_AGENT, str(listener.fileno()), port, *agent[script:]]
    os.execv(agent[0], [*agent[:script], *arguments])


if __name__ == "__main__":
    main()
