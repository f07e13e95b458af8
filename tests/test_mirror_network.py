"""A link between two network namespaces, which is cut and slowed down."""

import os
import shutil
import subprocess
import time
from contextlib import ExitStack

import pytest
from conftest import need
from mirror_support import await_mirror, keyed, tally, write
from support import FPS_COMMAND, until

from fpsframe import FPS, Stream

ADDRESSES = {"rtc": "192.0.2.1", "desk": "192.0.2.2"}


class Network:
    """Two hosts and a cable. They have one shared folder, so that a test sees both."""

    def __init__(self, keys):
        self._keys = keys
        self.names = {host: f"fpsframe-{os.urandom(4).hex()}-{host}" for host in ADDRESSES}

    def on(self, host, command, *words):
        inside = ["ip", "netns", "exec", self.names[host]]
        subprocess.run([*inside, *command.split(), *words], check=True)

    def link(self, **receiving):
        sending = {"sname_in": "cam", "host": "*", **keyed(self._keys, "rtc", "desk")}
        receiving |= {"host": ADDRESSES["rtc"], **keyed(self._keys, "desk", "rtc")}
        sender = FPS.create("rtc", "send", sending | {"timeout": 1})
        receiver = FPS.create("desk", "receive", receiving | {"sname_out": "far", "timeout": 1})
        for host in ADDRESSES:
            self.on(host, "", *FPS_COMMAND, "runstart", host)
        return sender, receiver


@pytest.fixture
def network(tmp_path):
    need(shutil.which("ip") and shutil.which("tc"), "iproute2")
    network = Network(tmp_path)
    with ExitStack() as cleanup:
        for name in network.names.values():
            made = subprocess.run(["ip", "netns", "add", name], capture_output=True, text=True)
            need(not made.returncode, f"network namespaces: {made.stderr}")
            cleanup.callback(subprocess.run, ["ip", "netns", "delete", name], check=True)
        other_end = f"peer name cable netns {network.names['desk']}"
        network.on("rtc", f"ip link add name cable type veth {other_end}")
        for host, address in ADDRESSES.items():
            network.on(host, f"ip address add {address}/24 dev cable")
            network.on(host, "ip link set cable up")
        yield network


@pytest.mark.root
def test_a_cut_link_is_noticed_and_heals(cam, network):
    write(cam, 0)
    sender, receiver = network.link()
    await_mirror(cam)
    assert "192.0.2.2 joined" in sender.processinfo.message

    network.on("rtc", "ip link set cable down")
    cut_at = time.time()
    for value in range(50):
        write(cam, value)
    until(lambda: receiver["status.link"] == "connecting" and not sender["status.receivers"])
    assert receiver["status.since"] > cut_at
    assert [end.processinfo.state for end in (sender, receiver)] == ["running"] * 2

    network.on("rtc", "ip link set cable up")
    await_mirror(cam)
    until(lambda: tally(receiver) == [2, 0, 49])
    assert (receiver["status.link"], sender["status.receivers"]) == ("connected", 1)


@pytest.mark.root
@pytest.mark.parametrize(("pixels", "rate"), [(250, "200kbit"), (25_000, "20mbit")])
def test_lag_does_not_build_up_on_a_slow_link(network, pixels, rate):
    """It carries about 20 frames a second, and its own queue could hold many seconds of them."""
    network.on("rtc", f"tc qdisc add dev cable root tbf rate {rate} burst 4k latency 30s")
    cam = Stream.create("cam", pixels, "float32")
    write(cam, 0)
    sender, receiver = network.link()
    await_mirror(cam)
    while receiver["status.received"] < 25:
        steps = sender.processinfo.loopcnt
        write(cam, cam.cnt0)
        until(lambda steps=steps: sender.processinfo.loopcnt > steps)
    received = receiver["status.received"]
    await_mirror(cam)
    assert receiver["status.received"] <= received + receiver["window"] + 2
    until(lambda: sum(tally(receiver)) == cam.cnt0)
    assert receiver["status.lost"] > 0
    assert sender.processinfo.missed == 0
    assert receiver.log().count("connected to") == 1
