"""Makes a group of the ranks that meet in a store: over connections that they all have, or else over new ones."""

import hashlib
import json
import os
import threading
from collections.abc import Callable
from concurrent.futures import Future
from datetime import timedelta
from typing import NamedTuple

from torch._C._distributed_c10d import PrefixStore, Store, TCPStore

from tutti import _native
from tutti._exchange import StoreExchange


class World(NamedTuple):
    """A group with connections of its own."""

    group: _native.Group
    interfaces: str
    encrypts: bool


_worlds: dict[str, World] = {}  # by a name that all its ranks know


def connect(
    store: Store, rank: int, size: int, timeout: timedelta, settings: _native.Settings, may_share: bool = True
) -> _native.Group:
    seconds, warns = _native.timeout_setting(timeout)
    for name, world in list(_worlds.items()):
        if not world.group.is_usable():
            _worlds.pop(name, None)
    if may_share and size > 1:
        wanted = (settings.interfaces, settings.encrypts)
        fitting = {name: each.group for name, each in list(_worlds.items()) if each[1:] == wanted}
        offers = StoreExchange(PrefixStore("sharing", store), rank, size, seconds, warns)
        own = {"nonce": os.urandom(8).hex(), "ranks": {name: group.rank() for name, group in fitting.items()}}
        if choice := json.loads(offers.decide(json.dumps(own), choose_world)):
            return fitting[choice["world"]].subgroup(choice["ranks"], offers.request, timeout)

    underlying = store
    while isinstance(underlying, PrefixStore):
        underlying = underlying.underlying_store
    store_host = os.environ.get("MASTER_ADDR", "")
    if isinstance(underlying, TCPStore) and size > 1:
        _native.require_port_apart(underlying.port)
        store_host = underlying.host
    exchange = StoreExchange(store, rank, size, seconds, warns)
    try:
        group = interruptibly(lambda: _native.start(rank, size, exchange.all_gather, timeout, store_host, settings))
    finally:
        exchange.cancel()
    # The request holds the job's key.
    _worlds[hashlib.sha256(exchange.request.encode()).hexdigest()] = World(
        group, settings.interfaces, settings.encrypts
    )
    return group


def choose_world(offers: list[str]) -> str:
    """The first that every rank is in, with their places in it."""
    everyone = [json.loads(each)["ranks"] for each in offers]
    for name in everyone[0]:
        ranks = [each.get(name) for each in everyone]
        if None not in ranks and len(set(ranks)) == len(ranks):
            return json.dumps({"world": name, "ranks": ranks})
    return "null"


def interruptibly(start: Callable[[], _native.Group]) -> _native.Group:
    """Start-up looks at no signals, so it runs on a thread that Ctrl-C can leave behind."""
    started: Future[_native.Group] = Future()

    def run() -> None:
        try:
            started.set_result(start())
        except BaseException as failure:
            started.set_exception(failure)

    thread = threading.Thread(target=run, name="tutti-start", daemon=True)
    thread.start()
    thread.join()
    return started.result()
