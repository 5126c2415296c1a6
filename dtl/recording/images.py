"""What a recording must carry for its addresses to be named elsewhere, since no file has it.

For a file, that is the order of the modules in each process that had it, which decides where a
tail call through the PLT leads. For the vDSO it is the content, and for other code the names used.
"""

from __future__ import annotations

from collections.abc import Iterable

from dtl.base.errors import DtlError
from dtl.binary import columns
from dtl.binary.files import MALFORMED
from dtl.binary.modules import Modules
from dtl.binary.symtab import Function
from dtl.model.frames import Image, ImageKind


def portable(modules: Modules, image: Image) -> Image:
    """A reader finds a file that has no build-id by the hash of all of it."""
    module = modules.of_image(image) if image.kind is ImageKind.FILE else None
    return image._replace(key=module.elf.blob.digest) if module and not image.build_id else image


def export_image(modules: Modules, image: Image, addresses: Iterable[int]) -> bytes:
    if image.kind is ImageKind.FILE:
        scopes = sorted([portable(modules, x) for x in scope] for scope in modules.scopes(image))
        return columns.pack([columns.pack_rows(scope, "sssssn") for scope in scopes])
    if image.kind is ImageKind.VDSO:
        module = modules.of_image(image)
        return b"".join(module.elf.blob.chunks()) if module else b""
    names = modules.names(image)
    # A return address is looked up at minus one.
    places = sorted({place for address in addresses for place in (address, address - 1)})
    used = {place: function for place in places if names and (function := names.covering(place))}
    rows = [(place, f.address, f.size, f.name) for place, f in used.items()]
    return columns.pack_rows(rows, "nnns")


def import_image(modules: Modules, image: Image, data: bytes) -> None:
    """It may be called several times for one image."""
    if not data:
        return
    try:
        if image.kind is ImageKind.FILE:
            for scope in columns.unpack(data):
                rows = columns.unpack_rows(scope, "sssssn")
                modules.adopt_scope(tuple(Image(ImageKind(kind), *rest) for kind, *rest in rows))
        elif image.kind is ImageKind.VDSO:
            modules.adopt_vdso(image, data)
        else:
            names = modules.names(image)
            names = names if isinstance(names, _RecordedNames) else _RecordedNames()
            for place, *function in columns.unpack_rows(data, "nnns"):
                names[place] = Function(*function)
            modules.set_names(image, names)
    except MALFORMED:
        raise DtlError(f"the recording's description of {image.name} is corrupt") from None


class _RecordedNames(dict[int, Function]):
    def covering(self, address: int) -> Function | None:
        return self.get(address)
