"""Keeps the processes of a version 2 cgroup from opening certain devices. This needs root.

The device controller of version 2 has no files. Instead, the kernel runs a BPF program whenever
a device is opened, and the program returns 1 to allow that or 0 to refuse it.
"""

import ctypes
import errno
import os
from struct import pack

Device = tuple[int, int]  # the major and minor number of a character device

_SYSCALL_NUMBERS = {"x86_64": 321, "aarch64": 280, "ppc64le": 361}
_PROG_LOAD, _PROG_ATTACH = 5, 8
_PROG_TYPE_CGROUP_DEVICE, _ATTACH_CGROUP_DEVICE = 15, 6
_ALLOW_MULTI = 2  # Programs that are attached above or below the group must allow the access too.
_CHARACTER_DEVICE = 2

_LOAD_WORD, _AND, _JUMP_UNLESS_EQUAL, _MOVE, _EXIT = 0x61, 0x57, 0x55, 0xB7, 0x95
_RESULT, _CONTEXT, _TYPE, _MAJOR, _MINOR = range(5)  # the registers


def is_available() -> bool:
    try:
        os.close(_load(_program([])))
    except OSError:
        return False
    return os.geteuid() == 0


def deny(cgroup: str, devices: list[Device]) -> None:
    """The filter lasts as long as the group does."""
    program = _load(_program(devices))
    try:
        folder = os.open(cgroup, os.O_RDONLY | os.O_DIRECTORY)
        try:
            _bpf(_PROG_ATTACH, pack("=4I", folder, program, _ATTACH_CGROUP_DEVICE, _ALLOW_MULTI))
        finally:
            os.close(folder)
    finally:
        os.close(program)


def _program(devices: list[Device]) -> list[bytes]:
    """The context is a `struct bpf_cgroup_dev_ctx`. A jump's offset counts the steps it skips."""
    program = [
        _instruction(_LOAD_WORD, _TYPE, _CONTEXT, offset=0),
        _instruction(_AND, _TYPE, value=0xFFFF),  # The upper half has the kind of access.
        _instruction(_LOAD_WORD, _MAJOR, _CONTEXT, offset=4),
        _instruction(_LOAD_WORD, _MINOR, _CONTEXT, offset=8),
    ]
    for major, minor in sorted(set(devices)):  # The kernel refuses steps that it cannot reach.
        program += [
            _instruction(_JUMP_UNLESS_EQUAL, _TYPE, offset=4, value=_CHARACTER_DEVICE),
            _instruction(_JUMP_UNLESS_EQUAL, _MAJOR, offset=3, value=major),
            _instruction(_JUMP_UNLESS_EQUAL, _MINOR, offset=2, value=minor),
            *_return(0),
        ]
    return program + _return(1)


def _return(value: int) -> list[bytes]:
    return [_instruction(_MOVE, _RESULT, value=value), _instruction(_EXIT, 0)]


def _instruction(code: int, target: int, source: int = 0, offset: int = 0, value: int = 0) -> bytes:
    return pack("<BBhi", code, source << 4 | target, offset, value)


def _load(program: list[bytes]) -> int:
    code, licence = ctypes.create_string_buffer(b"".join(program)), ctypes.create_string_buffer(1)
    addresses = ctypes.addressof(code), ctypes.addressof(licence)
    return _bpf(_PROG_LOAD, pack("=IIQQ", _PROG_TYPE_CGROUP_DEVICE, len(program), *addresses))


def _bpf(command: int, attributes: bytes) -> int:
    if (number := _SYSCALL_NUMBERS.get(os.uname().machine)) is None:
        raise OSError(errno.ENOSYS, "rota does not know the bpf system call of this processor")
    libc = ctypes.CDLL(None, use_errno=True)
    if (result := int(libc.syscall(number, command, attributes, len(attributes)))) < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return result
