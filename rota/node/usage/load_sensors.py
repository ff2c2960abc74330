"""Runs a site's load sensors, which are shell commands that print `name=value` lines."""

import asyncio
import math
import os
import re
import signal
from contextlib import suppress
from subprocess import DEVNULL

from rota.model.settings.site import Sensor
from rota.model.units import format_duration
from rota.node.keeper.child_processes import ChildProcesses

Values = dict[str, float | str]

_MOST_OUTPUT = 16 << 10
_LINE = re.compile(r"([A-Za-z_][\w.-]{0,63})\s*=\s*(\S.{0,255})")


class _SensorError(Exception):
    pass


class LoadSensors:
    def __init__(self, children: ChildProcesses) -> None:
        self._children = children
        self._loops: dict[Sensor, asyncio.Task[None]] = {}
        self._latest: dict[Sensor, Values | str] = {}  # its values, or what is wrong with it

    def configure(self, sensors: tuple[Sensor, ...]) -> None:
        for sensor in self._loops.keys() - set(sensors):
            self._loops.pop(sensor).cancel()
            self._latest.pop(sensor, None)
        for sensor in set(sensors) - self._loops.keys():
            self._loops[sensor] = asyncio.create_task(self._run_forever(sensor))

    @property
    def values(self) -> Values:
        readings = (each for each in self._latest.values() if isinstance(each, dict))
        return {name: value for values in readings for name, value in values.items()}

    @property
    def problems(self) -> list[str]:
        return [each for each in self._latest.values() if isinstance(each, str)]

    async def _run_forever(self, sensor: Sensor) -> None:
        name = f'the sensor "{sensor.command}"'
        while True:
            try:
                self._latest[sensor] = _parse(await self._run(sensor))
            except TimeoutError:
                self._latest[sensor] = f"{name} did not finish in {format_duration(sensor.timeout)}"
            except (_SensorError, OSError) as fault:
                self._latest[sensor] = f"{name} {fault}"
            await asyncio.sleep(sensor.interval)

    async def _run(self, sensor: Sensor) -> bytes:
        reading, writing = os.pipe()
        with open(reading, "rb", buffering=0) as pipe:
            try:
                command = ["/bin/sh", "-c", sensor.command]
                pid, exit_code = self._children.spawn(command, stdout=writing, stderr=DEVNULL)
            finally:
                os.close(writing)

            output = asyncio.StreamReader()
            loop, protocol = asyncio.get_running_loop(), asyncio.StreamReaderProtocol(output)
            transport, _ = await loop.connect_read_pipe(lambda: protocol, pipe)
            try:
                async with asyncio.timeout(sensor.timeout):
                    await output.readexactly(_MOST_OUTPUT)
                raise _SensorError(f"printed more than {_MOST_OUTPUT:,} bytes")
            except asyncio.IncompleteReadError as end:
                async with asyncio.timeout(sensor.timeout):
                    status = await exit_code
                if status:
                    raise _SensorError(f"exited with status {status}") from None
                return end.partial
            finally:
                transport.close()
                # Once the leader is reaped, its pid names our group only if no new process has it.
                if pid in self._children or not os.path.exists(f"/proc/{pid}"):
                    with suppress(ProcessLookupError, PermissionError):
                        os.killpg(pid, signal.SIGKILL)


def _parse(output: bytes) -> Values:
    values: Values = {}
    for line in filter(None, map(str.strip, output.decode(errors="replace").splitlines())):
        if (parts := _LINE.fullmatch(line)) is None:
            raise _SensorError(f"printed {line[:60]!r}, which is not name=value")
        name, text = parts.groups()
        try:
            number = float(text)
        except ValueError:
            values[name] = text
            continue
        if not math.isfinite(number):
            raise _SensorError(f"gave {name} the value {text}")
        # A value such as 12.10 or 007 stays text, because it would change as a number.
        values[name] = number if text in (str(number), f"{number:.0f}") else text
    return values
