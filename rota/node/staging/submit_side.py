"""The porter: a process that reads and writes a job's files for a gateway, as the job's owner."""

import fcntl
import importlib
import json
import os
import sys
from contextlib import suppress

from msgspec import DecodeError, msgpack

from rota.model.files.staged_paths import checkpoint_name
from rota.node.shepherd.move_aside import move_aside
from rota.node.staging import log_shipping, protocol, undelivered_outputs
from rota.node.staging.encryption import Seal
from rota.node.staging.incoming_files import Draft
from rota.node.staging.outgoing_files import Source
from rota.node.staging.protocol import Reply, Terms


def main() -> None:
    """Each request is two frames, the terms and a parcel, and each reply is one."""
    if identity := json.loads(sys.argv[1]):
        with suppress(ImportError):  # the user may not be able to read where Python lives
            importlib.import_module("cryptography.hazmat.primitives.hpke")
        uid, gid, groups = identity
        os.setgroups(groups)
        os.setresgid(gid, gid, gid)
        os.setresuid(uid, uid, uid)
    while terms := _frame():
        reply = answer(msgpack.decode(terms, type=Terms), _frame())
        sys.stdout.buffer.write(len(reply).to_bytes(4, "big"))
        sys.stdout.buffer.write(reply)
        sys.stdout.buffer.flush()


def _frame() -> bytes:
    return sys.stdin.buffer.read(int.from_bytes(sys.stdin.buffer.read(4), "big"))


def answer(terms: Terms, parcel: bytes) -> bytes:
    os.umask(terms.umask)
    try:
        reply = _obey(terms, protocol.unwrap(parcel, protocol.Request))
    except (protocol.Failed, DecodeError, RecursionError) as error:
        reply = Reply(problem=str(error), was_corrupt=isinstance(error, protocol.Corrupt))
    except OSError as error:
        reply = Reply(problem=protocol.described(error))
    return protocol.wrap(reply)


def _obey(terms: Terms, request: protocol.Request) -> Reply:
    draft, seal = Draft(terms.folder, terms.id), Seal(terms.secret, terms.key)
    checkpoint = checkpoint_name(terms.id)
    with_checkpoint = terms.inputs | {checkpoint: os.path.join(terms.folder, checkpoint)}
    match request:
        case protocol.Discard() | protocol.Put() | protocol.Commit() if terms.is_superseded:
            pass
        case protocol.List():
            for path in terms.named_by_rota if request.is_first_run else ():
                move_aside(path)
            is_wanted = request.with_checkpoint and os.path.isdir(with_checkpoint[checkpoint])
            source = Source(with_checkpoint if is_wanted else terms.inputs)
            return Reply(entries=tuple(source.entries()))
        case protocol.Fetch():
            pieces = map(Source(with_checkpoint).read, request.spans)
            return Reply(pieces=tuple(map(Seal(terms.secret, request.key).close, pieces)))
        case protocol.Discard():
            draft.discard()
        case protocol.Put():
            for piece in request.pieces:
                draft.write(seal.open(piece))
        case protocol.Commit(is_checkpoint=False) if not terms.names_outputs:
            # Porters take turns, or one could replace the file that another has just put there.
            lock = os.open(os.path.dirname(terms.kept), os.O_RDONLY)  # the owner's folder
            try:
                fcntl.flock(lock, fcntl.LOCK_EX)
                draft.commit(request.entries, sync=True, keeps_old=True)
            finally:
                os.close(lock)
        case protocol.Commit():
            replacing = checkpoint if request.is_checkpoint else None
            draft.commit(request.entries, sync=True, replacing=replacing)
        case protocol.Append():
            for folder in terms.log_folders:
                os.makedirs(folder, exist_ok=True)
            path, content = terms.logs[request.stream], seal.open(request.piece).content
            log_shipping.append_once(
                path, content, request, undelivered_outputs.receipt_of(terms.kept, request.stream)
            )
        case protocol.Recall() if os.path.exists(terms.kept):
            return Reply(kept=undelivered_outputs.recall(terms.kept, request.position))
        case protocol.Forget():
            with suppress(FileNotFoundError):
                os.unlink(terms.kept)
    return Reply()
