"""Finding the files that a recording refers to, perhaps on another machine."""

from __future__ import annotations

import os
from collections.abc import Iterator
from functools import cached_property
from itertools import islice

from dtl.binary.debugfiles import SYSTEM_DIRECTORY, Surroundings, build_id_path, download
from dtl.binary.elf import ElfFile
from dtl.binary.files import MALFORMED, Blob, open_regular
from dtl.frames import Image

_MAX_FILES = 20_000  # in one of the user's folders


class Archive:
    def __init__(self, around: Surroundings) -> None:
        self._around = around

    def find(self, image: Image) -> Blob | None:
        """A file with the code is best, as tail calls need it; a debug file alone gives names."""
        second_best = None
        for blob in self._candidates(image):
            build_id, has_code = _inspect(blob)
            if build_id == image.build_id and (build_id or blob.digest == image.key):
                if has_code:
                    return blob
                second_best = second_best or blob
        if second_best is None:
            self._around.warn(
                f"cannot find {image.path} (build-id {image.build_id or 'none'}), so its frames"
                " have no names; name a folder that holds it with --debug-dir"
            )
        return second_best

    def _candidates(self, image: Image) -> Iterator[Blob]:
        paths = [image.path]
        if image.build_id:
            for directory in (*self._around.directories, SYSTEM_DIRECTORY):
                paths += [build_id_path(directory, image.build_id, end) for end in ("", ".debug")]
        yield from filter(None, map(open_regular, paths))
        yield from filter(None, map(open_regular, self._offered.get(image.build_id, ())))
        for kind in ("executable", "debuginfo"):
            if found := download(image.build_id, kind, image.path, self._around):
                yield found.elf.blob

    @cached_property
    def _offered(self) -> dict[str | None, list[str]]:
        """The files in the user's folders, by build-id, so that their names do not matter."""
        found: dict[str | None, list[str]] = {}
        for top in self._around.directories:
            paths = (f"{folder}/{name}" for folder, _, names in os.walk(top) for name in names)
            for path in islice(paths, _MAX_FILES):
                if file := open_regular(path):
                    found.setdefault(_inspect(file)[0], []).append(path)
        return found


def _inspect(blob: Blob) -> tuple[str | None, bool]:
    """The build-id, which is None for what is not an ELF file, and whether the code is there."""
    try:
        elf = ElfFile(blob)
        return elf.build_id, not elf.sections or elf.section(".text") is not None
    except MALFORMED:
        return None, False
