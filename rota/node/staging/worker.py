"""Runs a staging worker, which reads and writes a job's files for a gateway, as the job's owner."""

import fcntl
import importlib
import json
import os
import sys
from contextlib import suppress

from msgspec import msgpack

from rota.model.files.staged_paths import checkpoint_name
from rota.node.shepherd.numbered_backup import move_aside
from rota.node.staging import (
    log_shipping,
    protocol,
    remote_folders,
    stream_server,
    undelivered_outputs,
)
from rota.node.staging.encryption import FileCipher
from rota.node.staging.incoming_files import Draft
from rota.node.staging.outgoing_files import FileSource
from rota.node.staging.protocol import AllowedPaths, Reply, StreamOrder
from rota.node.staging.remote_inputs import RemoteInputs


def main() -> None:
    """A request is two frames, the allowed paths and a staging message. A reply is one frame.

    An order for a stream has no message. The worker sends its port, unless it cannot listen, and
    an empty frame when the stream is over.
    """
    if identity := json.loads(sys.argv[1]):
        # Import it as root, since the user may be unable to read it.
        importlib.import_module("cryptography.hazmat.primitives.hpke")
        uid, gid, groups = identity
        os.setgroups(groups)
        os.setresgid(gid, gid, gid)
        os.setresuid(uid, uid, uid)
    while header := _read_frame():
        allowed = msgpack.decode(header, type=AllowedPaths)
        if allowed.is_remote_folder:
            _write_frame(_answer_about_remote_folder(allowed, _read_frame()))
        elif allowed.stream is None:
            _write_frame(answer(allowed, _read_frame()))
        else:
            _serve_stream(allowed, allowed.stream)


def _read_frame() -> bytes:
    return sys.stdin.buffer.read(int.from_bytes(sys.stdin.buffer.read(4), "big"))


def _write_frame(content: bytes) -> None:
    sys.stdout.buffer.write(len(content).to_bytes(4, "big"))
    sys.stdout.buffer.write(content)
    sys.stdout.buffer.flush()


def _serve_stream(allowed: AllowedPaths, order: StreamOrder) -> None:
    os.umask(allowed.umask)
    stream_server.serve(order, allowed, _handle_request, lambda port: _write_frame(b"%d" % port))
    _write_frame(b"")


def _answer_about_remote_folder(allowed: AllowedPaths, message: bytes) -> bytes:
    os.umask(allowed.umask)
    try:
        request = protocol.unwrap(message, remote_folders.Request)
        reply = remote_folders.handle(allowed.folder, request)
    except protocol.REQUEST_ERRORS as error:
        reply = remote_folders.Reply(problem=protocol.describe_error(error))
    return protocol.wrap(reply)


def answer(allowed: AllowedPaths, message: bytes) -> bytes:
    os.umask(allowed.umask)
    try:
        reply = _handle_request(allowed, protocol.unwrap(message, protocol.Request))
    except protocol.REQUEST_ERRORS as error:
        was_corrupt = isinstance(error, protocol.Corrupt)
        reply = Reply(problem=protocol.describe_error(error), was_corrupt=was_corrupt)
    return protocol.wrap(reply)


def _handle_request(allowed: AllowedPaths, request: protocol.Request) -> Reply:
    draft, cipher = (
        Draft(allowed.folder, allowed.draft or allowed.id),
        FileCipher(allowed.secret, allowed.key),
    )
    checkpoint = checkpoint_name(allowed.id)
    of_checkpoint = {checkpoint: os.path.join(allowed.folder, checkpoint)}
    match request:
        case protocol.Discard() | protocol.Put() | protocol.Commit() if allowed.is_superseded:
            pass
        case protocol.List():
            for path in allowed.named_by_rota if request.is_first_run else ():
                move_aside(path)
            if not (request.with_checkpoint and os.path.isdir(of_checkpoint[checkpoint])):
                of_checkpoint = {}
            if allowed.remote is None:
                return Reply(entries=tuple(FileSource(allowed.inputs | of_checkpoint).entries()))
            inputs = RemoteInputs(allowed, allowed.remote, of_checkpoint)
            return Reply(entries=tuple(inputs.entries(is_rerun=request.is_rerun)))
        case protocol.Fetch():
            read = FileSource(allowed.inputs | of_checkpoint).read
            if allowed.remote is not None:
                read = RemoteInputs(allowed, allowed.remote, of_checkpoint).read
            pieces = map(read, request.spans)
            return Reply(pieces=tuple(map(FileCipher(allowed.secret, request.key).encrypt, pieces)))
        case protocol.Discard():
            draft.discard()
        case protocol.Put():
            for piece in request.pieces:
                draft.write(cipher.decrypt(piece))
        case protocol.Commit(is_checkpoint=False) if not allowed.names_outputs:
            # Workers take turns, or one could replace the file that another has just put there.
            lock = os.open(os.path.dirname(allowed.kept), os.O_RDONLY)  # the owner's folder
            try:
                fcntl.flock(lock, fcntl.LOCK_EX)
                draft.commit(request.entries, sync=True, keeps_old=True)
            finally:
                os.close(lock)
        case protocol.Commit():
            replacing = checkpoint if request.is_checkpoint else None
            draft.commit(request.entries, sync=True, replacing=replacing)
        case protocol.Append():
            for folder in allowed.log_folders:
                os.makedirs(folder, exist_ok=True)
            path, content = allowed.logs[request.stream], cipher.decrypt(request.piece).content
            receipt = undelivered_outputs.receipt_of(allowed.kept, request.stream)
            log_shipping.append_once(path, content, request, receipt)
        case protocol.ReadUndelivered() if os.path.exists(allowed.kept):
            return Reply(kept=undelivered_outputs.read_at(allowed.kept, request.position))
        case protocol.RemoveUndelivered():
            with suppress(FileNotFoundError):
                os.unlink(allowed.kept)
    return Reply()
