"""Finding records by number. The numbers rise, so their low bits spread them well."""

from __future__ import annotations

from workbench.engine.language.primitives import WORD, clear_bytes
from workbench.engine.network.records import Item, Table

_BUCKETS = 2**14


def find(table: Table, key: int) -> Item:
    item = table.buckets[key % _BUCKETS] if table.buckets.size else Item(0)
    while item and item.key != key:
        item = item.following
    return item


def insert(table: Table, address: int, key: int) -> None:
    if not table.buckets.size:
        table.buckets.resize(_BUCKETS)
        clear_bytes(table.buckets.data, _BUCKETS * WORD)
    item = Item(address)
    item.key, item.following = key, table.buckets[key % _BUCKETS]
    table.buckets[key % _BUCKETS] = item


def remove(table: Table, address: int) -> None:
    item = Item(address)
    earlier = table.buckets[item.key % _BUCKETS]
    if earlier == item:
        table.buckets[item.key % _BUCKETS] = item.following
        return
    while earlier.following != item:
        earlier = earlier.following
    earlier.following = item.following
