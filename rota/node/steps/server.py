"""Serves a step's agent on a channel, for a driver that is outside the task or on another host.

A shepherd starts this process inside its task when the driver asks for it.
"""

import os
import signal
import sys
import threading
from typing import Any

from rota.node.kinds.command_process import Command, spawn, task_environment
from rota.node.kinds.interactive.remote_streams import Answer, ChannelServer, Streams
from rota.node.python_commands import python_command
from rota.node.steps import process_names

_DELIVERY_GRACE = 3.0  # Once the task is ending, the driver has this long to collect the rest.
_LAST_REPLY_TIME = 0.2


def main() -> None:
    is_task_ending = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: is_task_ending.set())
    process_names.set_own_name(process_names.SERVER)
    words = python_command("rota.node.steps.agent")
    command = Command(list(map(os.fsencode, words)), task_environment())
    streams = Streams(command)
    agent = spawn(command)
    streams.close_child_ends()
    streams.start(agent.pid)

    def answer(call: dict[str, Any], data: bytes) -> Answer:
        if call["op"] == "done":  # If the driver has gone, nobody reads what the agent still says.
            streams.discard_output()
        return streams.answer(call, data)

    threading.Thread(target=ChannelServer(sys.argv[1], answer).serve, daemon=True).start()
    status = agent.wait()
    threading.Thread(target=streams.finish, args=[status], daemon=True).start()
    while not streams.is_delivered.wait(0.1) and not is_task_ending.is_set():
        pass
    streams.is_delivered.wait(_DELIVERY_GRACE)
    threading.Event().wait(_LAST_REPLY_TIME)  # Another thread is answering the last call.
