"""Parses `slurm.conf`, with the files that it includes, into records."""

import re
from collections.abc import Iterator
from pathlib import Path

from rota.dialects.slurm.importer.records import Record, Setting, read_lines
from rota.model.errors import Invalid, RotaError

# Spaces may surround the `=`, so a value is empty only if the line ends or another key follows.
_SETTING = re.compile(r'([\w.]+)\s*=(?:\s*"([^"]*)"|\s+(?=\w+=)|\s*((?!")\S*))(?:\s+|$|(?<=\s))')
_KINDS = ("nodename", "partitionname", "nodeset", "downnodes", "frontendname")
# If a line lacks its backslash, these would be lost, and the partition would be open to all.
_ONLY_IN_PARTITIONS = re.compile(
    r"(allow|deny)(groups|accounts|qos)|allocnodes|rootonly|reqresv|nodes|maxtime|state"
)
_MAX_INCLUDE_DEPTH = 16


class SlurmConf:
    def __init__(self, path: Path) -> None:
        self.cluster = Record("", {}, str(path))
        self.records: dict[str, list[Record]] = {kind: [] for kind in _KINDS}
        self._defaults: dict[str, dict[str, Setting]] = {kind: {} for kind in _KINDS}
        self._read(path, ())
        if not self.records["partitionname"]:
            raise Invalid(f"{path} defines no partition; give the site's whole slurm.conf")

    def _read(self, path: Path, including: tuple[Path, ...]) -> None:
        for place, line in _joined_lines(path):
            if included := re.fullmatch(r"(?i:include)\s+(?!=)(.+)", line):
                self._include(included[1].strip('"'), place, (*including, path))
            else:
                self._add(list(_settings(line, place)))

    def _include(self, name: str, place: str, including: tuple[Path, ...]) -> None:
        path = including[0].parent / name.replace("%c", self.cluster.take("ClusterName").text)
        if path in including or len(including) > _MAX_INCLUDE_DEPTH:
            raise Invalid(f"{place}: {path} includes itself")
        try:
            self._read(path, including)
        except Invalid:
            raise
        except RotaError as error:
            raise RotaError(f"{place}: {error}") from None

    def _add(self, settings: list[Setting]) -> None:
        first, kind = settings[0], settings[0].key.lower()
        if kind not in _KINDS:
            for setting in settings:
                if _ONLY_IN_PARTITIONS.fullmatch(setting.key.lower()):
                    raise setting.error("it belongs to a partition; end the line before with a \\")
                if setting.key.lower() in _KINDS:
                    raise setting.error("it must begin a line")
            self.cluster.settings |= {each.key.lower(): each for each in settings}
            return

        if not first.text:
            raise first.error("it needs a name")
        own = {each.key.lower(): each for each in settings[1:]}
        if second := next((own[key] for key in _KINDS if key in own), None):
            raise second.error("it must begin a line")
        merged = {k: each for k, each in self._defaults[kind].items() if _rival(k) not in own} | own
        if first.text.lower() == "default":
            self._defaults[kind] = merged
        else:
            self.records[kind].append(Record(first.text, merged, first.place))


def _rival(key: str) -> str:
    """Returns the key that replaces this one if a later line has it, as DefMemPerNode does."""
    if key.endswith("mempercpu"):
        return key.replace("cpu", "node")
    if key.endswith("mempernode"):
        return key.replace("node", "cpu")
    return {"feature": "features", "features": "feature"}.get(key, key)


def _joined_lines(path: Path) -> Iterator[tuple[str, str]]:
    """Yields each line that is not empty, after its place. A final backslash continues a line."""
    joined, first = "", 1
    for number, line in enumerate([*read_lines(path), ""], 1):
        first = first if joined else number
        line = re.sub(r"(?<!\\)#.*", "", line).replace("\\#", "#").rstrip()
        joined += line.removesuffix("\\")
        if not line.endswith("\\"):
            if joined.strip():
                yield f"{path}:{first}", joined.strip()
            joined = ""


def _settings(line: str, place: str) -> Iterator[Setting]:
    position = 0
    while position < len(line):
        if not (found := _SETTING.match(line, position)):
            raise Invalid(f'{place}: expected Key=value, but found "{line[position:]:.60}"')
        yield Setting(found[1], found[2] or found[3] or "", place)
        position = found.end()
