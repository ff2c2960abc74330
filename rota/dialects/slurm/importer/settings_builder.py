"""Extends the draft of the settings with Slurm's files, and words the report of the import."""

from rota.dialects.importing.settings_draft import SettingsDraft
from rota.dialects.slurm.importer.conf_parser import SlurmConf
from rota.dialects.slurm.importer.dump_parser import Dump
from rota.dialects.slurm.importer.records import Setting

_KINDS = ("partition", "", "node", "account", "user")  # in the order of the report


class Draft(SettingsDraft):
    def __init__(self, conf: SlurmConf, dump: Dump | None) -> None:
        super().__init__()
        self.conf, self.cluster, self.dump = conf, conf.cluster, dump
        enforced = set(self.cluster.take("AccountingStorageEnforce").lower_words())
        self.enforces_limits = bool(enforced & {"limits", "safe", "all", "2"})
        self.enforces_associations = bool(enforced - {"0", "none", "nojobs", "nosteps"})
        # For the omissions and the differences, the owners that have each line of the report.
        self._owners: dict[tuple[bool, str, str], dict[str, None]] = {}

    def omit(self, setting: Setting, reason: str = "", kind: str = "", name: str = "") -> None:
        """`kind` and `name` say whose setting it is, such as the partition `debug`."""
        self._note(True, f"{setting} ({reason})" if reason else str(setting), kind, name)

    def differs(self, setting: Setting, how: str, kind: str = "", name: str = "") -> None:
        self._note(False, f"{setting} ({how})", kind, name)

    def finish_report(self) -> None:
        """Gives one line to each setting, however many partitions or users have it."""
        lines: dict[bool, list[str]] = {True: [], False: []}
        for key in sorted(self._owners, key=lambda key: _KINDS.index(key[2])):
            is_omitted, text, kind = key
            owners = f"{kind} {', '.join(self._owners[key])}: " if kind else ""
            lines[is_omitted].append(owners + text)
        self.omissions[:0], self.differences[:0] = lines[True], lines[False]

    def _note(self, is_omitted: bool, text: str, kind: str, name: str) -> None:
        self._owners.setdefault((is_omitted, text, kind), {})[name] = None
