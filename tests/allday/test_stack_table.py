"""Freeing against a model of walks that race with it."""

import random
import struct
from types import SimpleNamespace

import pytest

from dtl.collect.stack_table import StackTable


class Rows(dict):
    """Enough of a Map."""

    spec = SimpleNamespace(value_size=16)
    lookup = dict.get

    def batches(self):
        yield b"".join(self), b"".join(self.values())

    def delete_many(self, keys):
        for key in keys:
            del self[key]

    def walk(self, frames):
        id = 0
        for frame in frames:
            row = struct.pack("QQ", id, frame)
            id = hash((id, frame)) % (1 << 63) + 1
            self.setdefault(struct.pack("Q", id), row)
        return id


def read(table, id):
    frames = []
    while id:
        id, frame = struct.unpack("QQ", table.row(id))
        frames.insert(0, frame)
    return frames


@pytest.mark.parametrize("seed", range(20))
def test_what_is_held_can_be_read_and_all_else_goes(seed):
    choose, rows, held = random.Random(seed), Rows(), {}
    table = StackTable(rows, lambda _, row: row, chained=True)

    def walks():
        for _ in range(choose.randrange(6)):
            frames = choose.choices(range(3), k=choose.randint(1, 4))
            held[rows.walk(frames)] = frames

    for _ in range(50):
        held = {id: frames for id, frames in held.items() if choose.random() < 0.6}
        found = list(held)
        walks()  # the search misses these
        links = table.links()
        walks()
        table.sweep(links, found)
        assert {id: read(table, id) for id in held} == held
    for _ in range(2):
        table.sweep(table.links(), ())
    assert (rows, table.aside) == ({}, {})


def test_an_id_that_two_rows_have_had_gives_neither():
    rows = Rows()
    table, id = StackTable(rows, lambda _, row: row, chained=True), rows.walk([1])
    table.sweep(table.links(), ())
    rows[struct.pack("Q", id)] = struct.pack("QQ", 0, 2)

    assert table.row(id) is None
