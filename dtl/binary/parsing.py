"""What keeps pyelftools bounded in time and memory on a damaged file.

Importing pyelftools would be a tenth of a warm start. So whatever it reads is cached, and the
modules that use it are imported only when the cache has no answer.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from dtl.binary.files import CorruptFile

PAGE = 4096
_LARGEST_READ = 1 << 20


class Stream:
    """A file for pyelftools that allows only so many reads. It makes one for each field."""

    def __init__(self, fetch: Callable[[int, int], bytes], size: int, reads: int) -> None:
        """`fetch` takes an offset and a size that lie within `size`."""
        self.reads = reads  # that are left
        self.pages: dict[int, bytes] = {}  # that were touched, by number
        self._fetch, self._size, self._position = fetch, size, 0

    @classmethod
    def of(cls, data: bytes, reads: int) -> Stream:
        return cls(lambda start, size: data[start : start + size], len(data), reads)

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = 0) -> None:
        self._position = offset + (0, self._position, self._size)[whence]

    def read(self, size: int) -> bytes:
        self.reads -= 1 + size // 64
        if self.reads < 0 or size > _LARGEST_READ:
            raise CorruptFile("a table in it is implausibly large")
        data = b""
        while len(data) < size and self._position < self._size:
            number, skip = divmod(self._position, PAGE)
            piece = (self.pages.get(number) or self._load(number))[skip : skip + size - len(data)]
            data += piece
            self._position += len(piece) or self._size
        return data

    def _load(self, number: int) -> bytes:
        page = self._fetch(number * PAGE, min(PAGE, self._size - number * PAGE))
        # pyelftools takes quadratic time over a variable-length number that goes on and on.
        if len(page) == PAGE and min(page) >= 0x80:
            raise CorruptFile("a number in it has no end")
        self.pages[number] = page
        return page


@contextmanager
def parsing() -> Iterator[None]:
    """On damage pyelftools raises anything from its own errors to a failed assertion."""
    try:
        yield
    except Exception as error:
        cause: BaseException | None = error
        while cause and not isinstance(cause, CorruptFile):
            cause = cause.__context__
        raise CorruptFile(str(cause or "it is truncated or corrupt")) from error
