"""Decides which other scheduler's lines `rota submit` reads, and holds what they say."""

from rota.client.record import Fields
from rota.client.submit.scripts import Script
from rota.model.dialects import DIALECTS
from rota.model.errors import Invalid

_RANK_OPTIONS = ("ranks", "ranks_per_host", "rank_cpus")
# If one of these options of rota is given, it replaces what the lines say of the same thing.
_REPLACES = {
    "cpus": ("slots", *_RANK_OPTIONS),
    "slots": ("cpus", *_RANK_OPTIONS),
    "pe": ("hosts", *_RANK_OPTIONS),
    "memory": ("slot_memory",),
    "hosts": ("pe", "slots"),
    "ranks": ("cpus", "pe", "slots"),
    "ranks_per_host": ("cpus", "pe", "slots", "ranks"),
}


class Headers:
    """What a dialect makes of its lines in a script."""

    def __init__(
        self,
        options: Fields,
        dialect: Fields,
        environment: dict[str, str] | None = None,
        umask: int | None = None,
    ) -> None:
        """`dialect` has the request's `DialectFields`. The other two replace the submitter's."""
        self.options, self.dialect = options, dialect
        self.environment, self.umask = environment, umask

    def options_besides(self, native: Fields) -> Fields:
        replaced = {other for name in native for other in _REPLACES.get(name, ())}
        return {name: value for name, value in self.options.items() if name not in replaced}


def choose_dialect(script: Script, options: Fields, *, has_cluster: bool) -> str | None:
    """Only one other scheduler's lines are read: by default, those that come first.

    Lines that are left out get a note. If that would be all of them, the script is refused.
    """
    places = script.directives.prefixes()
    places.pop("#ROTA", None)
    readable = [prefix for prefix in places if prefix in DIALECTS and has_cluster]
    if options.get("ignore_other_directives"):
        return DIALECTS["#$"] if "#$" in readable else None
    if wanted := options.get("directives"):
        readable = [prefix for prefix in readable if DIALECTS[prefix] == wanted]
        if not readable:
            raise Invalid(f"--directives: {script.path} has no lines for {wanted} that can be read")
    chosen = readable[0] if readable else None
    for prefix, place in places.items():
        if chosen is None or prefix == f"indented {chosen}":
            raise Invalid(
                f"{place}: {prefix} lines are not read, so the job would not get what they "
                "ask for. Write them as #ROTA lines, or submit the script as it is with "
                "--ignore-other-directives"
            )
        if prefix != chosen and not wanted:
            script.notes.append(f"{place}: {prefix} lines are not read; the {chosen} lines are")
    return chosen and DIALECTS[chosen]
