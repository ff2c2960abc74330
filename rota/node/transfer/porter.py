"""The porter: a process that reads and writes a job's files for a gateway, as the job's owner."""

import fcntl
import importlib
import json
import os
import sys
from contextlib import suppress

from msgspec import DecodeError, msgpack

from rota.model.staging import checkpoint_name
from rota.node.set_aside import move_aside
from rota.node.transfer import kept, log, parcels
from rota.node.transfer.draft import Draft
from rota.node.transfer.parcels import Reply, Terms
from rota.node.transfer.sealing import Seal
from rota.node.transfer.source import Source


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
        reply = _obey(terms, parcels.unwrap(parcel, parcels.Request))
    except (parcels.Failed, DecodeError, RecursionError) as error:
        reply = Reply(problem=str(error), was_corrupt=isinstance(error, parcels.Corrupt))
    except OSError as error:
        reply = Reply(problem=parcels.described(error))
    return parcels.wrap(reply)


def _obey(terms: Terms, request: parcels.Request) -> Reply:
    draft, seal = Draft(terms.folder, terms.id), Seal(terms.secret, terms.key)
    checkpoint = checkpoint_name(terms.id)
    with_checkpoint = terms.inputs | {checkpoint: os.path.join(terms.folder, checkpoint)}
    match request:
        case parcels.Discard() | parcels.Put() | parcels.Commit() if terms.is_superseded:
            pass
        case parcels.List():
            for path in terms.named_by_rota if request.is_first_run else ():
                move_aside(path)
            is_wanted = request.with_checkpoint and os.path.isdir(with_checkpoint[checkpoint])
            source = Source(with_checkpoint if is_wanted else terms.inputs)
            return Reply(entries=tuple(source.entries()))
        case parcels.Fetch():
            pieces = map(Source(with_checkpoint).read, request.spans)
            return Reply(pieces=tuple(map(Seal(terms.secret, request.key).close, pieces)))
        case parcels.Discard():
            draft.discard()
        case parcels.Put():
            for piece in request.pieces:
                draft.write(seal.open(piece))
        case parcels.Commit(is_checkpoint=False) if not terms.names_outputs:
            # Porters take turns, or one could replace the file that another has just put there.
            lock = os.open(os.path.dirname(terms.kept), os.O_RDONLY)  # the owner's folder
            try:
                fcntl.flock(lock, fcntl.LOCK_EX)
                draft.commit(request.entries, sync=True, keeps_old=True)
            finally:
                os.close(lock)
        case parcels.Commit():
            replacing = checkpoint if request.is_checkpoint else None
            draft.commit(request.entries, sync=True, replacing=replacing)
        case parcels.Append():
            for folder in terms.log_folders:
                os.makedirs(folder, exist_ok=True)
            path, content = terms.logs[request.stream], seal.open(request.piece).content
            log.append_once(path, content, request, kept.receipt_of(terms.kept, request.stream))
        case parcels.Recall() if os.path.exists(terms.kept):
            return Reply(kept=kept.recall(terms.kept, request.position))
        case parcels.Forget():
            with suppress(FileNotFoundError):
                os.unlink(terms.kept)
    return Reply()
