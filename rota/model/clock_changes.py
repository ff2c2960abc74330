"""Detects that the wall clock has been set, as opposed to time having passed."""

from msgspec import Struct

from rota.model.units import Moment, Seconds

_MIN_JUMP: Seconds = 2.0


class Clock(Struct, frozen=True):
    """The time of this boot by the wall clock. It changes only when that clock is set."""

    boot: str = ""  # the kernel's boot id
    booted_at: Moment = 0.0

    def jump_since(self, earlier: "Clock") -> Seconds:
        """Returns by how much the clock was set. After a reboot that is unknown, and taken as 0."""
        jump = self.booted_at - earlier.booted_at
        return jump if self.boot == earlier.boot and abs(jump) >= _MIN_JUMP else 0.0
