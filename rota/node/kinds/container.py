"""Runs a command in a container, through the wrapper command that the site has configured."""

import os
import re
import shlex

from rota.model.jobs import kinds
from rota.node.kinds.base import Kind
from rota.node.kinds.command_process import Command

_PLACEHOLDER = re.compile(rb"\{(image|cwd|scratch)\}")


class Container(Kind[kinds.Container]):
    on_every_host = True

    def prepare(self, command: Command) -> None:
        scratch = os.fsencode(self.input.scratch)
        values = {b"image": self.options.image, b"cwd": self.input.folder, b"scratch": scratch}
        wrapper = map(os.fsencode, shlex.split(self.options.wrapper))
        command.words[:0] = (_PLACEHOLDER.sub(lambda at: values[at[1]], word) for word in wrapper)
