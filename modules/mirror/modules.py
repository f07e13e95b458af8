"""The parameters and CONF of `send` and `receive`."""

from pathlib import Path
from typing import TYPE_CHECKING

from fpsframe import FpsError, Module, param
from fpsframe.errors import explain
from fpsframe.keys import PUBLIC, own_keys, public_key, public_key_files, why_no_zeromq
from fpsframe.processinfo.settings import IMMEDIATE

from . import addresses
from .wire import WIDEST_WINDOW, why_too_large

if TYPE_CHECKING:
    from fpsframe import Conf, Run, Step

_LINK_STATES = ("stopped", "connecting", "connected", "silent", "refused", "paused")
_PORT = param.integer(5560, "TCP port; each sender needs its own", min=1, max=65535)
_SECRET_KEY = param.path("This side's .key_secret file, from `fps keygen`", required=False)
_SHARED = {
    "maxrate": param.number(0, "Most frames a second; 0 for all", unit="Hz", min=0, live=True),
    "timeout": param.number(3, "Longest that a peer may be silent", unit="s", min=0.5, max=3600),
    "status.capped": param.integer(0, "Frames passed over to keep to maxrate", set_by="run"),
    "status.lost": param.integer(0, "Frames passed over for any other reason", set_by="run"),
    "status.refused": param.integer(0, "Handshakes and messages that were wrong", set_by="run"),
}


def _check_link(conf: "Conf", peer_files: list[Path]) -> None:
    host, secret, peer = conf["host"], conf["secretkey"], conf["peerkey"]
    try:
        if not (addresses.is_loopback(host) or secret or peer):
            conf.problem(
                "host",
                f"{host} is not a loopback address, so it needs secretkey and peerkey: "
                "`fps keygen` makes the keys",
            )
    except FpsError as error:
        conf.problem("host", str(error))
    if bool(secret) != bool(peer):
        conf.problem("peerkey" if secret else "secretkey", "secretkey and peerkey go together")
    if reason := why_no_zeromq():
        return conf.problem("", reason)
    readings = [("secretkey", own_keys, Path(secret))] if secret else []
    for key, read, file in [*readings, *(("peerkey", public_key, file) for file in peer_files)]:
        try:
            if file.is_file():  # a missing one is reported anyway
                read(file)
        except (FpsError, OSError) as error:
            conf.problem(key, explain(error))
    return None


def _keep_defaults(conf: "Conf", module: Module, *keys: str) -> None:
    for key in keys:
        if conf[key] != module.params[key].default:
            conf.problem(key, "it does not apply to a link: leave it at its default")


send_module = Module(
    "Offer a stream to receivers on other hosts, over ZeroMQ",
    {
        "sname_in": param.input_stream("Frames to send"),
        "host": param.text("127.0.0.1", "Address to listen on, or * for all; others need keys"),
        "port": _PORT,
        "secretkey": _SECRET_KEY,
        "peerkey": param.path(
            "A receiver's .key file, or a folder of them", required=False, must_exist=False
        ),
        **_SHARED,
        "status.sent": param.integer(0, "Frames sent, to all receivers together", set_by="run"),
        "status.receivers": param.integer(0, "Receivers that are connected", set_by="run"),
    },
    in_time=True,
)


@send_module.conf
def _send_conf(conf: "Conf") -> None:
    known = conf["peerkey"]
    files = public_key_files(Path(known)) if known else []
    _check_link(conf, files)
    if known and not any(file.is_file() for file in files):
        conf.problem("peerkey", f"{known} is no {PUBLIC} file, nor a folder that has one")
    if (frames := conf.stream("sname_in")) and (reason := why_too_large(frames.nbytes)):
        conf.problem("sname_in", reason)
    _keep_defaults(conf, send_module, "procinfo.triggersname", "procinfo.everyframe")


@send_module.run
def _send_run(run: "Run") -> "Step":
    from .sender import set_up

    return set_up(run)


receive_module = Module(
    "Mirror a stream that a sender on another host offers",
    {
        "sname_out": param.output_stream("The mirror, in the source's shape and dtype"),
        "host": param.text("127.0.0.1", "The sender's address or name; others need keys"),
        "port": _PORT,
        "secretkey": _SECRET_KEY,
        "peerkey": param.path("The sender's .key file", required=False),
        "window": param.integer(4, "Frames that may be under way", min=1, max=WIDEST_WINDOW),
        **_SHARED,
        "status.received": param.integer(0, "Frames published in the mirror", set_by="run"),
        "status.link": param.choice(_LINK_STATES, "How the link stands", set_by="run"),
        "status.since": param.number(0, "When that began, in Unix time", unit="s", set_by="run"),
    },
    in_time=True,
    # It waits in ZeroMQ, and so needs no right to spin.
    defaults={"procinfo.triggermode": IMMEDIATE, "procinfo.wait": "sleep"},
)


@receive_module.conf
def _receive_conf(conf: "Conf") -> None:
    _check_link(conf, [Path(conf["peerkey"])] if conf["peerkey"] else [])
    if conf["host"] == addresses.EVERY_ADDRESS:
        conf.problem("host", "give the sender's own address")
    fixed = ("procinfo.triggermode", "procinfo.triggersname", "procinfo.after")
    _keep_defaults(conf, receive_module, *fixed)
    conf.hide("procinfo.triggerdelay", "procinfo.wait", "procinfo.everyframe")


@receive_module.run
def _receive_run(run: "Run") -> "Step":
    from .receiver import set_up

    return set_up(run)
