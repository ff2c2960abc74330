"""A command on a real pseudo-terminal, as a person would have it."""

import fcntl
import os
import re
import select
import struct
import subprocess
import termios


class Terminal:
    def __init__(self, words, env=None, rows=31, columns=97):
        self._master, slave = os.openpty()
        self.resize(rows, columns)
        self.modes_before = termios.tcgetattr(self._master)
        self.process = subprocess.Popen(
            ["setsid", "--ctty", *words],
            env=os.environ | {"SHELL": "/bin/sh", "PS1": "ready> "} | (env or {}),
            stdin=slave,
            stdout=slave,
            stderr=slave,
        )
        os.close(slave)
        self._unread = ""

    def type(self, text):
        os.write(self._master, text.encode())

    def expect(self, pattern):
        while not (found := re.search(pattern, self._unread)):
            assert select.select([self._master], [], [], 60)[0], self._unread
            try:
                self._unread += os.read(self._master, 65536).decode()
            except OSError:
                raise AssertionError(f"it ended with {self._unread!r}") from None
        self._unread = self._unread[found.end() :]
        return found

    def resize(self, rows, columns):
        fcntl.ioctl(self._master, termios.TIOCSWINSZ, struct.pack("HHHH", rows, columns, 0, 0))

    @property
    def modes(self):
        return termios.tcgetattr(self._master)

    def close(self):
        os.close(self._master)
        return self.process.wait()
