"""Decompression with a bound on the result, so that a small file cannot fill the memory."""

from __future__ import annotations

from dtl.binary.files import MAX_READ, CorruptFile

ZLIB, ZSTD = 1, 2  # as in an ELF compression header
_ALWAYS_ALLOWED = 32 << 20
_MAX_RATIO = 64  # real debug sections reach about 20


def _limit(packed: bytes) -> int:
    return min(MAX_READ, max(_ALWAYS_ALLOWED, _MAX_RATIO * len(packed)))


def inflate(method: int, packed: bytes, size: int) -> bytes:
    """The `size` bytes of a compressed section."""
    if size > _limit(packed):
        raise CorruptFile("a compressed section claims an implausible size")
    if method not in (ZLIB, ZSTD):
        raise CorruptFile(f"a section is compressed by unknown method {method}")
    data = (_zlib if method == ZLIB else _zstd)(packed, size)
    if len(data) != size:
        raise CorruptFile("a compressed section is damaged")
    return data


def _zlib(packed: bytes, size: int) -> bytes:
    import zlib

    try:
        return zlib.decompressobj().decompress(packed, size + 1)
    except zlib.error:
        return b""


def _zstd(packed: bytes, size: int) -> bytes:
    import zstandard

    try:  # lld and mold write a section as many frames
        reader = zstandard.ZstdDecompressor().stream_reader(packed, read_across_frames=True)
        return reader.read(size + 1)
    except zstandard.ZstdError:
        return b""


def unxz(packed: bytes) -> bytes:
    import lzma

    limit = _limit(packed)
    decompressor = lzma.LZMADecompressor(memlimit=4 * limit)
    try:
        data = decompressor.decompress(packed, limit)
    except lzma.LZMAError:
        raise CorruptFile("an xz stream in it is damaged") from None
    if not decompressor.eof:
        raise CorruptFile("an xz stream in it is cut short or implausibly large")
    return data
