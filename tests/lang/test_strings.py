"""The string subroutines, against Python's."""

import posixpath
import random
import re
import socket

import pytest

from tests.lang.support import quoted, run, shown

pytestmark = pytest.mark.kernel


def texts(seed, alphabet, count, longest=9):
    chance = random.Random(seed)
    return ["".join(chance.choices(alphabet, k=chance.randint(0, longest))) for _ in range(count)]


def compare(cases, *flags):
    """`cases` are a D expression and the string, None or number that it should give."""
    statements = (
        shown(f"lltostr({code})" if isinstance(value, int) else code) for code, value in cases
    )
    result = run("BEGIN {\n" + "\n".join(statements) + "\n}", *flags)
    expected = [(code, f"[{'NULL' if value is None else value}]") for code, value in cases]
    found = zip((code for code, _ in cases), result.out.splitlines(), strict=False)
    assert list(found) == expected, result.err


def tail(text, index):
    return text[index:] if index >= 0 else None


def test_searching():
    cases = []
    for n, (text, part) in enumerate(zip(texts(1, "ab", 24), texts(2, "ab", 24, 3), strict=True)):
        both, start, letter = f"{quoted(text)}, {quoted(part)}", n % 6, "abc"[n % 3]
        cases += [
            (f"index({both})", text.find(part)),
            (f"rindex({both})", text.rfind(part)),
            (f"index({both}, {start})", text.find(part, start if part else min(start, len(text)))),
            (f"rindex({both}, {start})", text.rfind(part, 0, start + len(part))),
            (f"strstr({both})", tail(text, text.find(part))),
            (f"strchr({quoted(text)}, '{letter}')", tail(text, text.find(letter))),
            (f"strrchr({quoted(text)}, '{letter}')", tail(text, text.rfind(letter))),
        ]
    compare([*cases, ('strchr("abc", 0)', ""), ('rindex("ab", "a", -1)', -1)])


def test_paths():
    cases = []
    for path in [
        "",
        "/",
        "//",
        "a",
        "../../a",
        "/../a",
        "a/..",
        *texts(3, ["/", "/", ".", "..", "ab"], 40),
    ]:
        trimmed = path.rstrip("/") or path[:1]
        cases += [
            (f"basename({quoted(path)})", posixpath.basename(trimmed) or trimmed or "."),
            (f"dirname({quoted(path)})", re.sub("^/+$", "/", posixpath.dirname(trimmed)) or "."),
            (f"cleanpath({quoted(path)})", path and posixpath.normpath(re.sub("^/+", "/", path))),
        ]
    compare(cases)


def test_slices_cases_and_tokens():
    text, cases = "abcdef", []
    for start in (-9, -6, -2, 0, 3, 6, 9):
        first = start + len(text) if start < 0 else start
        cases.append((f'substr("{text}", {start})', text[start:]))
        for count in (-9, -1, 0, 2, 9):
            end = count if count < 0 else max(first + count, 0)
            cases.append((f'substr("{text}", {start}, {count})', text[max(first, 0) : end]))
    cases += [
        ('toupper("az@[`{AZé")', "AZ@[`{AZé"),
        ('tolower("AZ@[`{azÉ")', "az@[`{azÉ"),
        ('strtok(",,one, two;three", ", ")', "one"),
        ('strtok(NULL, ", ;")', "two"),
        ('strtok(NULL, "")', ";three"),
        ('strtok(NULL, ",")', None),
        ('strlen("é")', 2),
        ('"abc" + 1', "bc"),
        ('"abc"[2]', ord("c")),
        ("lltostr(-9223372036854775807 - 1)", "-9223372036854775808"),
        ("lltostr(255, 16)", "0xff"),
        ("lltostr(8, 8)", "010"),
        ("lltostr(-1, 2)", "1" * 64),
    ]
    compare(cases)


def test_order_is_that_of_bytes():
    words = texts(4, ["aaaaaaaa", "a", "b", "é"], 30, 3)
    cases = [
        (f'strjoin("{left}", "") {sign} {right_code}', int(holds))
        for left, right in zip(words, [*words[1:], ""], strict=True)
        for right_code in [quoted(right)]
        for sign, holds in (("<", left.encode() < right.encode()), ("==", left == right))
    ]
    compare([*cases, *((f'strjoin("{word}", "") == "{word}"', 1) for word in words[:8])])


@pytest.mark.parametrize("size", [1, 8, 5000])
def test_strsize_cuts_every_result(size):
    long = "xy" * 2600
    compare(
        [
            (f'strjoin("{long[:3000]}", "{long[:3000]}")', long[:size]),
            (f'toupper("{long}")', long[:size].upper()),
            ("lltostr(1234567890)", "1234567890"[:size]),
            ("probename", "BEGIN"[:size]),
            (f'substr("{long}", -1)', long[size - 1]),
        ],
        f"-xstrsize={size}",
    )


def test_internet_addresses():
    chance = random.Random(5)
    groups = [[chance.choice([0, 0, 1, 0xFFFF, 0xAB]) for _ in range(8)] for _ in range(24)]
    groups += [[0] * 8, [0] * 7 + [1], [0] * 5 + [0xFFFF, 0x102, 0x304], [0] * 6 + [0x102, 0x304]]
    cases = [("(this->p = (uint64_t *)alloca(16), *this->p = htonl(0xc0a80107), "
              "inet_ntoa(this->p))", "192.168.1.7")]  # fmt: skip
    for address in groups:
        data = b"".join(group.to_bytes(2, "big") for group in address)
        fill = f"this->p[0] = htonll(0x{data[:8].hex()}), this->p[1] = htonll(0x{data[8:].hex()})"
        cases.append((f"({fill}, inet_ntop(AF_INET6, this->p))", socket.inet_ntop(10, data)))
    mapped = "this->p[0] = 0, this->p[1] = htonll(0xffff0102030a)"
    cases += [
        (f"({mapped}, inet_ntoa6(this->p))", "1.2.3.10"),
        ("inet_ntoa6(this->p, 1)", "::ffff:1.2.3.10"),
        ("link_ntop(ARPHRD_ETHER, (char *)this->p + 10)", "ff:ff:01:02:03:0a"),
        ("link_ntop(ARPHRD_INFINIBAND, alloca(20))", bytes(20).hex(":")),
    ]
    compare(cases)
