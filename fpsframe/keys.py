"""CURVE keys, by which the ends of a link know each other, in ZeroMQ's certificate files."""

import os
import re
import tempfile
from importlib.util import find_spec
from pathlib import Path

from .errors import BadFile, NotFound, Refused

PUBLIC, SECRET = ".key", ".key_secret"
_MOST_BYTES = 2**16
_KEY = re.compile(rb"[0-9a-zA-Z.\-:+=^!/*?&<>()\[\]{}@%$#]{40}")  # 32 bytes in Z85


def why_no_zeromq() -> str | None:
    if find_spec("zmq"):
        return None
    return "pyzmq is not installed: it comes with the extra, as in pip install 'fpsframe[cluster]'"


def make_keys(*names: str | os.PathLike[str]) -> list[Path]:
    """Write NAME.key and NAME.key_secret for each name, which may be a path. None is replaced."""
    if reason := why_no_zeromq():
        raise NotFound(reason)
    from zmq.auth.certs import create_certificates

    stems = list(dict.fromkeys(os.path.abspath(os.path.expanduser(name)) for name in names))
    files = [Path(stem + ending) for stem in stems for ending in (PUBLIC, SECRET)]
    reasons = [f"{stem} is a folder: add a name" for stem in stems if os.path.isdir(stem)]
    reasons += [f"{file} exists already" for file in files if os.path.lexists(file)]
    if reasons:
        raise Refused("no keys were made", reasons)
    for stem in map(Path, stems):
        stem.parent.mkdir(parents=True, exist_ok=True)
        # In a private folder, so that the secret is never readable; a link replaces nothing.
        with tempfile.TemporaryDirectory(dir=stem.parent) as private:
            public, secret = create_certificates(private, stem.name)
            os.chmod(secret, 0o600)
            os.link(secret, f"{stem}{SECRET}")
            os.link(public, f"{stem}{PUBLIC}")
    return files


def _read(file: Path) -> tuple[bytes, bytes | None]:
    """No error may quote the file."""
    from zmq.auth.certs import load_certificate

    refusal = BadFile(f"{file} is not a key file as `fps keygen` makes them")
    if not file.is_file() or file.stat().st_size > _MOST_BYTES:
        raise refusal
    try:
        public, secret = load_certificate(file)
    except (ValueError, IndexError):
        raise refusal from None
    if not all(key is None or _KEY.fullmatch(key) for key in (public, secret)):
        raise refusal
    return public, secret


def own_keys(file: Path) -> tuple[bytes, bytes]:
    """The public and the secret key."""
    public, secret = _read(file)
    if secret is None:
        raise BadFile(f"{file} holds no secret key: give this side's {SECRET} file")
    if file.stat().st_mode & 0o077:
        raise Refused(f"others have access to the secret key {file}: chmod 600 it")
    return public, secret


def public_key(file: Path) -> bytes:
    public, secret = _read(file)
    if secret is not None:
        raise BadFile(f"{file} holds a secret key: give the other side's {PUBLIC} file")
    return public


def public_key_files(path: Path) -> list[Path]:
    """That file, or those of that folder."""
    return sorted(path.glob(f"*{PUBLIC}")) if path.is_dir() else [path]
