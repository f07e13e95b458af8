"""The receiving end of a link: it keeps calling its sender, and says how the link stands."""

import errno
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import zmq

from fpsframe import BadInput, Run
from fpsframe.keys import public_key

from . import addresses, wire
from .sockets import NOW, WatchedSocket, keys_of, new_context, read_to_end

_WAIT_MILLISECONDS = 20
# We call again ourselves. Told not to (-1), ZeroMQ drops what is unread when the sender goes.
_NEVER_MILLISECONDS = 10**9
_MOST_PART_BYTES = wire.MOST_FRAME_BYTES + 256  # with what CURVE adds
_PAUSE_SECONDS = {"connecting": 0.1, "refused": 1.0}  # before the next call


class Client:
    """For the loop's thread, but for `hold`. Each call to the sender has a socket of its own."""

    def __init__(self, run: Run) -> None:
        self._run, self._label = run, addresses.label(run["host"], run["port"])
        self._window, self._timeout = run["window"], run["timeout"]
        self._keys = keys_of(run)
        self._sender_key = public_key(Path(run["peerkey"])) if run["peerkey"] else None
        addresses.resolved(run["host"])  # ZeroMQ would keep quiet about a name that is unknown
        self._watched: WatchedSocket | None = None
        self._done = 0
        self._asked = self._heard = self._next_call = 0.0
        self._is_greeted = self._is_held = False
        self._events: list[tuple[int, int]] = []
        self._told = ""
        self.state, self.calls = "stopped", 0
        with ExitStack() as cleanup:
            self._context = cleanup.enter_context(new_context())
            cleanup.callback(self._close_socket)
            self._call()
            self._cleanup = cleanup.pop_all()
        self._tell("connecting", f"calling {self._label}")

    def _tell(self, state: str, news: str) -> None:
        if state != self.state:
            self.state = state
            self._run.report("status.since", time.time())
            self._run.report("status.link", state)
        if news != self._told:
            self._told = news
            self._run.say(news)

    def _call(self) -> None:
        self._watched = WatchedSocket(
            self._run, self._context, zmq.DEALER, _MOST_PART_BYTES, self._keys
        )
        socket = self._watched.socket
        socket.rcvtimeo, socket.reconnect_ivl = _WAIT_MILLISECONDS, _NEVER_MILLISECONDS
        if self._sender_key:
            socket.curve_serverkey = self._sender_key
        socket.connect(f"tcp://{self._label}")
        self._done, self._is_greeted, self._heard = 0, False, time.monotonic()
        self._asked, self._events = 0.0, []
        self.calls += 1

    def _close_socket(self) -> None:
        if self._watched:
            self._watched.close()
            self._watched = None

    def _hang_up(self, state: str, news: str) -> None:
        self._close_socket()
        self._next_call = time.monotonic() + _PAUSE_SECONDS[state]
        self._tell(state, news)

    def _refuse(self, why: str) -> None:
        self._run.report("status.refused", self._run.current("status.refused") + 1)
        self._hang_up("refused", f"no link with {self._label}: {why}")

    def receive(self, rate: float) -> wire.Frame | None:
        """Ask for more, at up to that rate, and wait a moment. The last frame counts as done."""
        now = time.monotonic()
        if self._is_held:  # what is waiting is old
            self._is_held = False
            self._close_socket()
            self._tell("connecting", f"calling {self._label}")
        if not self._watched:
            if now < self._next_call:
                time.sleep(_WAIT_MILLISECONDS / 1000)
            else:
                self._call()
            return None
        socket = self._watched.socket
        if now > self._asked + wire.BEAT_SECONDS:
            self._asked = now
            with suppress(zmq.Again):  # the next one says it all again
                socket.send(wire.request(self._done, self._window, wire.period_of(rate)), NOW)
        try:
            head = socket.recv(copy=False)
            frame = self._read(socket, head)
        except zmq.Again:
            self._look_at_connection(self._watched)
            return None
        except BadInput as error:
            self._refuse(f"its message was refused, since {error}")
            return None
        self._heard = time.monotonic()
        if self.state != "connected":
            self._tell("connected", f"connected to {self._label}")
        return frame

    def _read(self, socket: zmq.Socket[bytes], head: zmq.Frame) -> wire.Frame | None:
        if not head.more:
            wire.read_beat(head.bytes)
            return None
        if (pixels := read_to_end(socket, head)) is None:
            raise BadInput("it has more than two parts")
        frame = wire.read_frame(head.bytes, pixels.buffer)
        self._done, self._asked = frame.number, 0.0
        return frame

    def _look_at_connection(self, watched: WatchedSocket) -> None:
        self._events += watched.events()
        # A sender's last frame may have come together with the news that it has gone.
        while self._events and not watched.socket.poll(0):
            event, detail = self._events.pop(0)
            if event == zmq.EVENT_HANDSHAKE_SUCCEEDED:
                self._is_greeted = True
            elif fault := self._handshake_fault(event, detail):
                return self._refuse(fault)
            elif self._is_greeted:
                return self._hang_up("connecting", f"lost {self._label}; calling again")
            else:
                return self._hang_up("connecting", f"no answer from {self._label}; calling again")
        if time.monotonic() > self._heard + self._timeout:
            news = f"{self._label} is silent: its sender is held up, or the link is cut or slow"
            self._tell("silent", news)
        return None

    def _handshake_fault(self, event: int, detail: int) -> str | None:
        if event == zmq.EVENT_HANDSHAKE_FAILED_AUTH:
            return "it does not know this side's public key: add that to its peerkey"
        if event not in (zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL, zmq.EVENT_HANDSHAKE_FAILED_NO_DETAIL):
            return None
        if detail in (errno.EAGAIN, errno.ETIMEDOUT):
            return None
        # A sender just hangs up on a greeting that it cannot read.
        if not self._sender_key:
            return "it hung up at once: if it has keys, set secretkey and peerkey"
        return "it hung up at once: peerkey is not its public key, or it has no keys"

    def hold(self) -> None:
        """For any thread: the loop is paused, and takes nothing."""
        self._tell("paused", f"taking nothing from {self._label}")
        self._is_held = True

    def close(self) -> None:
        self._cleanup.close()
        self._run.report("status.since", time.time())
        self._run.report("status.link", "stopped")
