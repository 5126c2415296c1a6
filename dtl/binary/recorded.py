"""Finding the files that a recording refers to, perhaps on another machine."""

from __future__ import annotations

import os
from collections.abc import Iterator
from itertools import chain

from dtl.binary.archives import archive_path, open_member
from dtl.binary.debugfiles import SYSTEM_DIRECTORY, Surroundings, build_id_path, download
from dtl.binary.elf import ElfFile
from dtl.binary.files import MALFORMED, Blob, open_regular
from dtl.model.frames import Image


def find_recorded(image: Image, around: Surroundings) -> Blob | None:
    """A file with the code is best, as tail calls need it; a debug file alone gives names."""
    second_best = None
    for blob in _candidates(image, around):
        build_id, has_code = _inspect(blob)
        if build_id == image.build_id and (build_id or blob.digest == image.key):
            if has_code:
                return blob
            second_best = second_best or blob
    if second_best is None:
        around.warn(
            f"cannot find {image.path} (build-id {image.build_id or 'none'}), so its frames"
            " have no names; name a folder that holds it with --debug-dir"
        )
    return second_best


def _candidates(image: Image, around: Surroundings) -> Iterator[Blob]:
    system = build_id_path(SYSTEM_DIRECTORY, image.build_id, ".debug")
    paths = chain([image.path], around.folders.holding(image.build_id), [system])
    yield from filter(None, map(open_regular, paths))
    if archive := archive_path(image.path):
        beside = (os.path.join(each, os.path.basename(archive)) for each in around.folders.paths)
        for file in filter(None, map(open_regular, (archive, *beside))):
            yield from filter(None, [open_member(file, image.path)])
    for kind in ("executable", "debuginfo"):
        if found := download(image.build_id, kind, image.path, around):
            yield found.elf.blob


def _inspect(blob: Blob) -> tuple[str | None, bool]:
    """The build-id, which is None for what is not an ELF file, and whether the code is there."""
    try:
        elf = ElfFile(blob)
        return elf.build_id, not elf.sections or elf.section(".text") is not None
    except MALFORMED:
        return None, False
