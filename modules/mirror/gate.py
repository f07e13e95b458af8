"""Which receivers a sender lets in."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from zmq.auth.thread import ThreadAuthenticator

from fpsframe import FpsError
from fpsframe.keys import public_key, public_key_files

from .sockets import Context


class Gate:
    """Without one, CURVE would let in anyone who knows the sender's public key."""

    def __init__(self, context: Context, known: Path, refused: Callable[[str], None]) -> None:
        self._known, self._refused = known, refused
        self._authenticator = ThreadAuthenticator(context)
        self._authenticator.configure_curve_callback(credentials_provider=self)
        self._authenticator.start()

    def callback(self, domain: str, key: bytes) -> bool:
        """For pyzmq. The files are read each time, so that keys come and go with no restart."""
        for file in public_key_files(self._known):
            with suppress(FpsError, OSError):
                if public_key(file) == key:
                    return True
        self._refused(f"its public key, {key.decode()}, is not in {self._known}")
        return False

    def close(self) -> None:
        self._authenticator.stop()
