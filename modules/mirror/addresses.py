"""Hosts as users give them, and as ZeroMQ takes them."""

import ipaddress
import re
import socket
from contextlib import suppress

from fpsframe import BadInput, NotFound

EVERY_ADDRESS = "*"
_NAME = re.compile(r"[a-z0-9_][a-z0-9_.-]{0,252}", re.ASCII | re.IGNORECASE)
_LITERAL = re.compile(r"\[?([0-9a-f:.]+(%[\w.-]+)?)\]?", re.ASCII | re.IGNORECASE)

Address = ipaddress.IPv4Address | ipaddress.IPv6Address


def literal(host: str) -> Address | None:
    """The address that needs no look-up; None for a host's name, or for every address."""
    if host.lower() == "localhost":  # whatever a name server may say of it
        return ipaddress.ip_address("127.0.0.1")
    if found := _LITERAL.fullmatch(host):
        with suppress(ValueError):
            return ipaddress.ip_address(found[1])
    if host == EVERY_ADDRESS or _NAME.fullmatch(host):
        return None
    raise BadInput(f"{host!r} is neither an IP address nor a host's name; the port is set apart")


def is_loopback(host: str) -> bool:
    """A name never counts, since it may come to mean another address."""
    address = literal(host)
    return address is not None and address.is_loopback


def is_ipv6(host: str) -> bool:
    return host == EVERY_ADDRESS or isinstance(literal(host), ipaddress.IPv6Address)


def label(host: str, port: int) -> str:
    address = literal(host)
    return (
        f"[{address}]:{port}" if address and address.version == 6 else f"{address or host}:{port}"
    )


def resolved(host: str) -> str:
    if host == EVERY_ADDRESS or literal(host):
        return host
    try:
        return socket.gethostbyname(host)
    except (OSError, UnicodeError) as error:
        raise NotFound(f"no IPv4 address was found for {host}", [str(error)]) from None
