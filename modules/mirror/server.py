"""The sending end of a link: it gives each receiver the newest frame as soon as that may be."""

import os
import select
import threading
import time
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path

import zmq

from fpsframe import BadInput, Refused, Run

from . import addresses, wire
from .gate import Gate
from .sockets import MORE_NOW, NOW, READABLE, WatchedSocket, keys_of, new_context, read_to_end

MOST_RECEIVERS = 64
_MOST_REQUEST_BYTES = 1024  # with room for the handshake
_REQUESTS_AT_ONCE = 256  # so that a flood cannot hold a step
_ROUND, _BEAT = 50_000_000, int(wire.BEAT_SECONDS * 1e9)
_LAST_FRAME_SECONDS = 0.5
_HANDSHAKE_FAULTS: dict[int, str] = {
    zmq.PROTOCOL_ERROR_ZMTP_CRYPTOGRAPHIC: "its peerkey is not this sender's public key",
    zmq.PROTOCOL_ERROR_ZMTP_MECHANISM_MISMATCH: "one side has keys and the other has none",
}


class _Receiver:
    """Times are ns on the monotonic clock."""

    def __init__(self, route: bytes, address: str, request: wire.Request) -> None:
        self.route, self.address, self.request = route, address, request
        self.sent, self.capped = request.done, 0
        self.is_owed = True  # it has not been given the newest frame
        self.is_silent = False  # it keeps its place, or it would be sent all of that again
        self.heard = self.told = 0
        self.turn = -wire.LONGEST_PERIOD  # of the last frame, on the grid that the cap sets

    def has_room(self) -> bool:
        return self.sent - self.request.done < self.request.window

    def got_all_but_the_newest(self) -> bool:
        return self.sent - self.request.done <= (0 if self.is_owed else 1)


class Server:
    """The step offers frames. A thread sends those that had to wait, and minds the receivers."""

    def __init__(self, run: Run) -> None:
        self._run, self._timeout = run, int(run["timeout"] * 1e9)
        self._label = addresses.label(run["host"], run["port"])
        self._receivers: dict[bytes, _Receiver] = {}
        self._newest: tuple[bytes, zmq.Frame] | None = None
        self._period = self._sent = self._capped = self._lost = 0
        self._last_refusal = ""
        self._lock = threading.Lock()  # for the socket and all of the above
        self._is_closing = False
        self._has_one_left = False  # since the last frame, which ZeroMQ may still hold for it
        self._error: Exception | None = None
        with ExitStack() as cleanup:
            context = cleanup.enter_context(new_context())
            if run["secretkey"]:
                cleanup.callback(Gate(context, Path(run["peerkey"]), self._refuse).close)
            self._watched = WatchedSocket(
                run, context, zmq.ROUTER, _MOST_REQUEST_BYTES, keys_of(run)
            )
            cleanup.callback(self._watched.close, _LAST_FRAME_SECONDS)
            self._socket = self._watched.socket
            # Past pyzmq's wrapper in Python, which three parts of each frame would go through.
            self._send_part = partial(zmq.backend.Socket.send, self._socket)
            self._listen(run)
            self._bell = os.eventfd(0, os.EFD_NONBLOCK | os.EFD_CLOEXEC)
            cleanup.callback(os.close, self._bell)
            self._cleanup = cleanup.pop_all()
        self._tell("listening")
        self._thread = threading.Thread(target=self._attend, daemon=True)
        self._thread.start()

    def _listen(self, run: Run) -> None:
        self._socket.router_mandatory = True  # so that sending tells of a receiver that has gone
        if run["secretkey"]:
            self._socket.curve_server = True
        address = addresses.label(addresses.resolved(run["host"]), run["port"])
        try:
            self._socket.bind(f"tcp://{address}")
        except zmq.ZMQError as error:
            raise Refused(
                f"cannot listen on {self._label}", [os.strerror(error.errno or 0)]
            ) from None

    def offer(self, description: bytes, pixels: zmq.Frame, missed: int, rate: float) -> bool:
        """A new frame, after `missed` that the loop did not see. It never waits for the link.

        Gives whether the earlier frames have all arrived, so that their memory may be used again.
        """
        with self._lock:
            self._newest, now = (description, pixels), time.monotonic_ns()
            self._period, served = wire.period_of(rate), []
            for receiver in self._receivers.values():
                if missed or receiver.is_owed:
                    self._pass_over(receiver, missed + receiver.is_owed, now)
                if not receiver.is_owed:
                    served.append(receiver)
                receiver.is_owed = True
            self._serve(now)
            if any(receiver.is_owed for receiver in served):  # the thread knows of the others
                os.eventfd_write(self._bell, 1)
            has_one_left, self._has_one_left = self._has_one_left, False
            receivers = self._receivers.values()
            return not has_one_left and all(map(_Receiver.got_all_but_the_newest, receivers))

    def _period_for(self, receiver: _Receiver) -> int:
        return max(self._period, receiver.request.period)

    def _pass_over(self, receiver: _Receiver, frames: int, now: int) -> None:
        """Frames are the cap's doing until a whole turn has gone by unused."""
        if now < receiver.turn + 2 * self._period_for(receiver):
            receiver.capped += frames
            self._capped += frames
        else:
            self._lost += frames

    def _serve(self, now: int) -> None:
        """It ends by looking for requests, since sending can swallow the socket's signal."""
        self._send_what_is_due(now)
        for _ in range(_REQUESTS_AT_ONCE):
            if not self._socket.get(zmq.EVENTS) & READABLE:  # type: ignore[operator]
                return
            self._read_request(now)
            self._send_what_is_due(now)

    def _send_what_is_due(self, now: int) -> None:
        for receiver in tuple(self._receivers.values()):
            if receiver.is_owed and receiver.has_room():
                period = self._period_for(receiver)
                if now >= receiver.turn + period and self._send_newest(receiver, now):
                    # A turn that is a little late keeps to the grid, or the rate would fall short.
                    receiver.turn = max(receiver.turn + period, now - period // 16)

    def _send_newest(self, receiver: _Receiver, now: int) -> bool:
        if self._newest is None:
            return False
        description, pixels = self._newest
        ticket = wire.TICKET.pack(wire.BEAT, receiver.sent + 1, receiver.capped)
        if not self._send(receiver.route, ticket + description, pixels):
            return False
        receiver.sent += 1
        receiver.capped, receiver.is_owed, receiver.told = 0, False, now
        self._sent += 1
        return True

    def _send(self, route: bytes, head: bytes, pixels: zmq.Frame | None = None) -> bool:
        try:
            self._send_part(route, MORE_NOW)
        except zmq.ZMQError as error:
            if error.errno not in (zmq.EHOSTUNREACH, zmq.EAGAIN):
                raise
            if gone := self._receivers.pop(route, None):
                self._has_one_left = True
                self._tell(f"{gone.address} left")
            return False
        self._send_part(head, NOW if pixels is None else MORE_NOW)
        if pixels is not None:
            self._send_part(pixels, NOW)
        return True

    def _read_request(self, now: int) -> None:
        first = self._socket.recv(copy=False)
        route, body = first.bytes, read_to_end(self._socket, first)
        try:
            request = wire.read_request(b"" if body is None else body.bytes)
        except BadInput as error:
            self._refuse(str(error))
            self._send(route, wire.BEAT)  # from which it can tell our version
            return
        if not (receiver := self._receivers.get(route)):
            if len(self._receivers) >= MOST_RECEIVERS:
                self._refuse(f"there are {MOST_RECEIVERS} already")
                return
            address = str(body.get("Peer-Address")).removeprefix("::ffff:")  # type: ignore
            receiver = self._receivers[route] = _Receiver(route, address, request)
            self._tell(f"{address} joined")
        if receiver.is_silent:
            receiver.is_silent = False
            self._tell(f"{receiver.address} is back")
        receiver.request, receiver.heard = request, now
        receiver.sent = max(receiver.sent, request.done)

    def _refuse(self, why: str) -> None:
        self._run.report("status.refused", self._run.current("status.refused") + 1)
        if why != self._last_refusal:  # it will try again and again
            self._tell(f"refused one: {why}")
            self._last_refusal = why

    def _tell(self, news: str) -> None:
        count = sum(not receiver.is_silent for receiver in tuple(self._receivers.values()))
        self._last_refusal = ""
        self._run.report("status.receivers", count)
        self._run.say(f"{count} receiver{'s' * (count != 1)} on {self._label}; {news}")

    def _mind_receivers(self, now: int) -> None:
        for event, detail in self._watched.events():
            if event == zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL:
                self._refuse(_HANDSHAKE_FAULTS.get(detail, "its handshake is not a receiver's"))
        for route, receiver in tuple(self._receivers.items()):
            if now > receiver.heard + self._timeout and not receiver.is_silent:
                receiver.is_silent = True
                self._tell(f"{receiver.address} fell silent")
            # A beat also finds out whether the connection is still there.
            is_idle = receiver.sent == receiver.request.done and not receiver.is_silent
            if now > receiver.told + (_BEAT if is_idle else self._timeout):
                receiver.told = now
                self._send(route, wire.BEAT)

    def _show_counts(self) -> None:
        for key, count in (("sent", self._sent), ("capped", self._capped), ("lost", self._lost)):
            self._run.report(f"status.{key}", count)

    def _round(self) -> tuple[list[int], float]:
        """Gives what to wait for until the next, and for how many seconds at most."""
        self._period, now = wire.period_of(self._run.current("maxrate")), time.monotonic_ns()
        self._serve(now)
        self._mind_receivers(now)
        self._serve(now)
        self._show_counts()
        owed = [receiver for receiver in self._receivers.values() if receiver.is_owed]
        waits = (receiver.turn + self._period_for(receiver) - now for receiver in owed)
        seconds = min([_ROUND, *(wait for wait in waits if wait > 0)]) / 1e9
        # While frames leave at once, the step reads the requests, and they wake no one.
        listens = owed or not self._receivers
        return [self._bell, *([self._socket.fileno()] if listens else [])], seconds

    def _attend(self) -> None:
        try:
            while not self._is_closing:
                with self._lock:
                    descriptors, seconds = self._round()
                select.select(descriptors, [], [], seconds)
                with suppress(BlockingIOError):
                    os.eventfd_read(self._bell)
        except Exception as error:
            self._error = error

    def raise_any_error(self) -> None:
        if self._error:
            raise self._error

    def close(self) -> None:
        """The last frame goes out whatever the cap says."""
        self._is_closing = True
        os.eventfd_write(self._bell, 1)
        self._thread.join()
        with self._cleanup:
            for receiver in tuple(self._receivers.values()):
                if receiver.is_owed:
                    self._send_newest(receiver, 0)
            self._show_counts()
            self._run.report("status.receivers", 0)
