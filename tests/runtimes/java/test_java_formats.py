"""HotSpot's encodings, held to encoders of the tests' own, and fuzzed."""

import contextlib
import random

import pytest

from dtl.runtimes.hotspot.formats import Lines, text_of


def _signed(value, bias):
    number, data = value << 1 ^ value >> 31, []
    while number >= 192 - bias and len(data) < 4:
        number, low = divmod(number - (192 - bias), 64)
        data.append(192 + low)
    return [*data, number + bias]


def _table(rows, bias):
    data = []
    for (last_index, last_line), (index, line) in zip([(0, 0), *rows], rows, strict=False):
        step, lines = index - last_index, line - last_line
        if 0 <= step < 32 and 0 <= lines < 8 and 0 < step << 3 | lines < 0xFF:
            data.append(step << 3 | lines)
        else:
            data += [0xFF, *_signed(step, bias), *_signed(lines, bias)]
    return bytes([*data, 0])


@pytest.mark.parametrize("version", [17, 21])
def test_the_line_is_that_of_the_nearest_row_before(version):
    chance = random.Random(version)
    for _ in range(200):
        most = chance.choice([40, 65535])
        rows = [(n, chance.randrange(most)) for n in chance.sample(range(most), 20)]
        rows.sort(key=lambda row: row[0] * (most == 40))  # a table need not be in order
        table = _table(rows, version >= 21)
        lines = Lines(table + chance.randbytes(9), version)
        for index in (n + beyond for n, _ in rows for beyond in (-1, 0, 1)):
            before = max((row for row in rows if row[0] <= index), default=(0, None))
            assert lines.at(index) == before[1]
        assert Lines(table[:-1], version).at(65535) is None


def test_text_has_its_own_spelling_of_zero_and_of_large_characters():
    assert text_of(b"a\xc0\x80\xc3\xb6\xed\xa1\x80\xed\xb0\x80") == "a\0ö\U00020000"


def test_random_bytes_give_a_line_in_range_and_text_that_can_be_written():
    chance = random.Random(1)
    for _ in range(3000):
        data = bytes(chance.choices(b"\0\1\x7f\x80\xa1\xb0\xc0\xed\xff", k=chance.randrange(12)))
        assert 0 <= (Lines(data, chance.choice([17, 25])).at(500) or 0) < 1 << 16
        text = ""
        with contextlib.suppress(ValueError):
            text = text_of(data)
        assert text.encode().decode() == text
