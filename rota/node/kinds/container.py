"""A command inside the site's wrapper for containers."""

import os
import re
import shlex

from rota.model.jobs import kinds
from rota.node.kinds.base import Brief, Command, Kind

_PLACEHOLDER = re.compile(rb"\{(image|cwd|scratch)\}")


class Container(Kind):
    on_every_host = True

    def __init__(self, brief: Brief, terms: kinds.Container) -> None:
        super().__init__(brief)
        self._terms = terms

    def prepare(self, command: Command) -> None:
        brief, scratch = self.brief, os.fsencode(self.brief.scratch)

        values = {b"image": self._terms.image, b"cwd": brief.folder, b"scratch": scratch}
        wrapper = map(os.fsencode, shlex.split(self._terms.wrapper))
        command.words[:0] = (_PLACEHOLDER.sub(lambda at: values[at[1]], word) for word in wrapper)
