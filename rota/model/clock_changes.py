"""Telling time that has passed from a clock that was set."""

from msgspec import Struct

from rota.model.units import Moment, Seconds

_LEAST_JUMP: Seconds = 2.0


class Clock(Struct, frozen=True):
    """When this boot began, by the wall clock. Only setting that clock changes it."""

    boot: str = ""
    booted_at: Moment = 0.0

    def jump_since(self, earlier: "Clock") -> Seconds:
        """Across a reboot nothing is known, and the wall clock is believed."""
        jump = self.booted_at - earlier.booted_at
        return jump if self.boot == earlier.boot and abs(jump) >= _LEAST_JUMP else 0.0
