"""An output file that is either whole or untouched."""

import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from riskfit.errors import RiskfitError, printable
from riskfit.tables.formats.sources import PathLike


def cannot_write(name: str, error: OSError) -> RiskfitError:
    cause = os.strerror(error.errno) if error.errno else printable(str(error))
    return RiskfitError(f"Cannot write {name}: {cause}.")


@contextmanager
def atomic_path(path: PathLike, *, inputs: Iterable[PathLike] = ()) -> Iterator[Path]:
    """A temporary path, with the same extension, that replaces `path` if all goes well.

    One of the `inputs` is never replaced. A device or a pipe is given as it is.
    """
    name = printable(os.fspath(path))
    try:
        target = Path(os.path.realpath(os.path.expanduser(path)))
        if os.path.isdir(target) or os.fspath(path).endswith(("/", os.sep)):
            raise RiskfitError(f"Cannot write {name}: it is a folder. Give a file's name.")
        if os.path.exists(path) and not os.path.isfile(path):
            yield Path(path)
            return
        if not target.parent.is_dir():
            raise RiskfitError(f"Cannot write {name}: its folder does not exist.")
        old = target.stat() if target.exists() else None
        if old and any(os.path.exists(one) and target.samefile(one) for one in inputs):
            raise RiskfitError(f"Cannot write {name}: it is also an input. Choose another name.")
        if old and not os.access(target, os.W_OK):
            raise RiskfitError(f"Cannot write {name}: it is read-only.")
        temporary = target.with_name(f".riskfit-{os.urandom(6).hex()}{Path(path).suffix[:16]}")
        temporary.touch(0o600 if old else 0o666, exist_ok=False)
        try:
            yield temporary
            with temporary.open("rb+") as written:
                os.fsync(written.fileno())
            if old:
                temporary.chmod(stat.S_IMODE(old.st_mode))
            temporary.replace(target)
        finally:
            with suppress(OSError):
                temporary.unlink()
    except OSError as error:
        raise cannot_write(name, error) from None
