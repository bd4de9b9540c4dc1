"""A plain model of a broker's store, and seeded histories of what a primary records."""

import random
from dataclasses import dataclass, field

from mqtwin.schemas import records

DESTINATIONS = ("queue://a", "queue://it's", "topic://t")


def event(kind, destination="", key="", **fields):
    return records.event(kind, destination, key=key, **fields)


@dataclass
class Store:
    """Like KahaDB, it ignores an add of a present key and a remove of an absent one."""

    messages: dict = field(default_factory=dict)  # (destination, key) -> [body, holders], in order
    subscriptions: set = field(default_factory=set)
    highest: dict = field(default_factory=dict)  # producer -> number
    pieces: list = field(default_factory=list)
    unknown_removes: int = 0

    def visible(self):
        ordered = sorted(self.messages.items(), key=lambda item: item[0][0])
        return ordered, self.subscriptions, self.highest

    def apply(self, change, lenient=False):
        if change["kind"] != "audit" and change["pieces"] > 1:
            self.pieces = [] if change["piece"] == 0 else self.pieces
            if change["piece"] != len(self.pieces):
                assert lenient, "a piece came without those before it"
                return
            self.pieces.append(change["body"])
            if len(self.pieces) < change["pieces"]:
                return
            change, self.pieces = {**change, "body": b"".join(self.pieces)}, []
        where = (change["destination"], change["key"])
        stored = self.messages.get(where)
        match change["kind"]:
            case "add" | "audit":
                producer, _, number = change["key"].rpartition(":")
                self.highest[producer] = max(self.highest.get(producer, 0), int(number))
                if change["kind"] == "add" and stored is None:
                    self.messages[where] = [change["body"], set(change["holders"])]
            case "update" if stored is not None:
                stored[0] = change["body"]
            case "remove" if stored is not None:
                self._release(where, change["subscription"])
            case "remove":
                self.unknown_removes += not lenient
            case "subscribe":
                self.subscriptions.add(change["subscription"])
                for each in self._in(change["destination"]) if change["retroactive"] else []:
                    self.messages[each][1].add(change["subscription"])
            case "unsubscribe":
                self.subscriptions.discard(change["subscription"])
                for each in self._in(change["destination"]):
                    self._release(each, change["subscription"])
            case "delete":
                for each in self._in(change["destination"]):
                    del self.messages[each]
                if change["destination"].startswith("topic://"):
                    self.subscriptions.clear()

    def _in(self, destination):
        return [where for where in self.messages if where[0] == destination]

    def _release(self, where, subscription):
        self.messages[where][1].discard(subscription)
        if not self.messages[where][1]:
            del self.messages[where]


def history(seed, length=120, after=()):
    """Events with few keys, so that ids repeat often. They begin where those `after` end."""
    chance, store, events = random.Random(seed), state_after(after), []
    while len(events) < length:
        for change in _operation(chance, store):
            change.update(sequence=len(events) + 1, time=1)
            store.apply(change)
            events.append(change)
    return events


def state_after(events):
    store = Store()
    for change in events:
        store.apply(change)
    return store


def _operation(chance, store):
    kinds = {"add": 45, "remove": 42, "update": 3, "subscribe": 6, "unsubscribe": 2, "delete": 1}
    (kind,) = chance.choices(list(kinds), list(kinds.values()))
    destination, subscription = chance.choice(DESTINATIONS), chance.choice("xyz")
    if kind == "add":
        key = f"ID:host-{chance.randrange(2)}:1:1:1:{chance.randrange(1, 12)}"
        holders = sorted(store.subscriptions) if destination.startswith("topic") else []
        if destination.startswith("topic") and not holders:
            return []
        fresh = (destination, key) not in store.messages
        if not fresh and chance.random() < 0.8:
            return []
        pieces = chance.choice((1, 1, 1, 3))
        whole = {"fresh": fresh, "holders": holders, "pieces": pieces, "size": 4 * pieces}
        return [
            event("add", destination, key, piece=piece, body=chance.randbytes(4), **whole)
            for piece in range(pieces)
        ]
    if kind in ("remove", "update") and store.messages:
        (destination, key), (_, holders) = chance.choice(list(store.messages.items()))
        if kind == "update":
            return [event("update", destination, key, body=chance.randbytes(4), size=4)]
        subscription = chance.choice(sorted(holders) or [""])
        return [event(kind, destination, key, subscription=subscription, gone=len(holders) <= 1)]
    if kind in ("subscribe", "unsubscribe"):
        retroactive = chance.random() < 0.3
        return [event(kind, "topic://t", subscription=subscription, retroactive=retroactive)]
    return [event("delete", destination)] if kind == "delete" else []
