"""Runs a page's examples in a shell, as a reader would, and checks what they print."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from tests.support.terminal import Terminal


class Step(NamedTuple):
    """A command with the output that is shown for it, or a whole block of Python or shell."""

    place: str
    language: str
    text: str
    shown: str = ""


def steps_of(block):
    if block.language != "console":
        return [Step(block.place, block.language, block.text)]
    before, *parts = re.split(r"(?m)^\w*[$#] ((?:.*\\\n)*.*)\n", block.text)
    assert not before, f"{block.place}: it must begin with a prompt"
    pairs = zip(parts[::2], parts[1::2], strict=True)
    return [Step(block.place, "console", command, shown) for command, shown in pairs]


def matches(shown, printed):
    """Compares output, ignoring white space. In the shown output, `...` matches anything."""
    pattern = ".*".join(re.escape("".join(part.split())) for part in shown.split("..."))
    return re.fullmatch(pattern, "".join(printed.split())) is not None


class Reader:
    """A shell session. Its folder and exported variables last from one command to the next.

    When a page shows an id as a command's output, the real id replaces it in later commands. Any
    other job id in the shown output matches whatever is printed.
    """

    def __init__(self, home, variables):
        self._home = home
        self._ids = {}
        path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
        self.variables = {
            **os.environ,
            **variables,
            "PATH": path,
            "PWD": os.getcwd(),
            "LC_ALL": "C.UTF-8",
        }

    def type(self, step):
        printed, notes = self.run(self._with_real_ids(step.text), step.place)
        if re.match(r"rota (submit|reserve)", step.text) and step.shown.strip().isdigit():
            assert printed.strip().isdigit(), step.place
            self._ids[step.shown.strip()] = printed.strip()
        elif step.shown:
            shown = re.sub(r"(?<=job )\d+", lambda id: self._ids.get(id[0], "..."), step.shown)
            got = notes if shown.startswith("rota: ") else printed
            assert matches(shown, got), f"{step.place}: {step.text} printed\n{got}"

    def run(self, script, place):
        state = self._home / "variables"
        done = subprocess.run(
            ["bash", "-e", "-o", "pipefail", "-c", f"{script}\n[ $? = 0 ]\nenv -0 > '{state}'"],
            env=self.variables,
            cwd=self.variables["PWD"],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        assert done.returncode == 0, f"{place}: {script}\n{done.stdout}{done.stderr}"
        self.variables = dict(each.split("=", 1) for each in state.read_text().split("\0")[:-1])
        return done.stdout, done.stderr

    def run_python(self, code, place):
        (self._home / "example.py").write_text(code)
        self.run(f"python '{self._home}/example.py'", place)

    def converse(self, step, prompt, keys):
        terminal = Terminal(
            shlex.split(step.text), self.variables | {"SHELL": "/bin/sh", "PS1": prompt}
        )
        terminal.expect(prompt)
        terminal.type(keys)
        assert terminal.process.wait() == terminal.close() == 0, step.place

    def _with_real_ids(self, command):
        where = r"(rota \w+|--after|--reservation|--cancel) (\d+)\b"
        command = re.sub(where, lambda at: f"{at[1]} {self._ids.get(at[2], at[2])}", command)
        return command.replace("~/", f"{self._home}/")
