"""Finds out which modules a command imports."""

import os
import re
import subprocess
import sys


def modules_loaded_by(script, *words, input=""):
    """Runs the command in a process of its own, since a command server would hide its imports."""
    command = [sys.executable, "-IS", "-X", "importtime", script, *words]
    environment = os.environ | {"ROTA_NO_COMMAND_SERVER": "1"}
    done = subprocess.run(
        command, input=input, env=environment, capture_output=True, text=True, check=True
    )
    loaded = set(re.findall(r"\| +(\w+)", done.stderr))
    assert "json" in loaded  # Every command that talks to the gateway needs it.
    return loaded
