"""Records what crosses one link of a test's own network."""

import select
import socket
import struct
import subprocess
import sys
import tempfile

_ALL_PROTOCOLS, _IPV4, _TCP, _SYN = 0x0003, 0x0800, 6, 0x02
_SO_RCVBUFFORCE = 33
_TLS_HANDSHAKE = b"\x16\x03"


class PacketCapture:
    def __init__(self, in_namespace, interface):
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        words = [*in_namespace, sys.executable, "-I", __file__, interface]
        pipes = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE}
        self._process = subprocess.Popen(words, stdout=self._file, **pipes)
        assert self._process.stderr.readline() == b"ready\n"
        self._packets = []

    def stop(self):
        self._process.communicate()
        with self._file as file:
            file.seek(0)
            while length := file.read(4):
                self._packets.append(file.read(int.from_bytes(length)))

    def shows(self, texts):
        """Those of the texts that crossed the link as they are."""
        return [text for text in texts if any(text.encode() in each for each in self._packets)]

    def openings(self):
        """How the TCP streams that began during the capture begin: with "TLS", or other bytes."""
        starts, found = set(), set()
        for packet in (each for each in self._packets if each[9] == _TCP):
            segment = packet[(packet[0] & 0xF) * 4 :]
            ends, (sequence,) = packet[12:20] + segment[:4], struct.unpack_from("!I", segment, 4)
            payload = segment[(segment[12] >> 4) * 4 :]
            if segment[13] & _SYN:
                starts.add((ends, (sequence + 1) % 2**32))
            elif payload and (ends, sequence) in starts:
                found.add("TLS" if payload.startswith(_TLS_HANDSHAKE) else payload[:14])
        return found


def _record(interface):
    """Writes each IPv4 packet after its length, until its input ends and no packet is left."""
    with socket.socket(socket.AF_PACKET, socket.SOCK_DGRAM) as link:
        link.setsockopt(socket.SOL_SOCKET, _SO_RCVBUFFORCE, 64 << 20)
        link.bind((interface, _ALL_PROTOCOLS))
        print("ready", file=sys.stderr, flush=True)
        while link in select.select([link, sys.stdin], [], [])[0]:
            packet, (_, protocol, *_) = link.recvfrom(1 << 18)
            if protocol == _IPV4:
                sys.stdout.buffer.write(len(packet).to_bytes(4) + packet)


if __name__ == "__main__":
    _record(sys.argv[1])
