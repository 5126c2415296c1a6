"""Where variables live.

A global lies in a block of shared memory, and a thread's variable in a block of its task storage.
Each such block has a hash map beside it, which holds the same block for each goroutine.
Maps cannot grow, so a later script of the session gets a new block when the old ones are full.
Associative arrays of about one shape share a hash map, as a program may use only so many maps.
"""

from __future__ import annotations

from functools import cached_property

from dtl.abi.layout import HANDLES, WORD
from dtl.abi.linkage import MapKind, MapSpec, data_map
from dtl.base.errors import DtlError
from dtl.builtins.goroutines import BLOCK_KEY_BYTES, OWNER
from dtl.config.memory import Share, is_default
from dtl.config.options import Options
from dtl.ir.allocation import Allocator, Location
from dtl.ir.namespace import Namespace
from dtl.ir.tree import Lifetime, Variable
from dtl.lang.types import Opaque, String, Type, slot_size

THREAD_ARRAYS = "thread_arrays"
"""How the names of maps start whose keys have a struct dtl_owner after their first word."""

GOROUTINE_BLOCKS = "goroutines"
"""And of those whose keys start as a struct dtl_owner does."""

_MOST_MAPS = 24
_ELEMENT_OVERHEAD = 40  # roughly what the kernel adds to each element of a hash
_KINDS = {Lifetime.GLOBAL: "globals", Lifetime.THREAD: "threads"}
_SPARE = {"globals": 16 * 1024, "threads": 256}  # for later scripts
# Newer kernels cannot allocate more than a page of task storage from within a program.
_LARGEST = {"globals": 256 << 20, "threads": 3584}


def size_of(variable: Variable) -> int:
    """A string has a word for its state."""
    return slot_size(variable.type) + WORD * isinstance(variable.type, String)


def is_handle(type: Type) -> bool:
    return isinstance(type, Opaque) and type.name in HANDLES


def is_hashed(variable: Variable) -> bool:
    """Some of a thread's variables are kept as arrays with no keys.

    They are too large for a block, or are handles: task storage cannot be searched for those.
    """
    is_unfit = size_of(variable) > _LARGEST["threads"] // 2 or is_handle(variable.type)
    return bool(variable.keys) or (variable.lifetime is Lifetime.THREAD and is_unfit)


def keys_start(variable: Variable) -> int:
    """A key starts with the variable's id, and then with the owner if it has one."""
    return WORD + OWNER.size * (variable.lifetime is Lifetime.THREAD)


def key_size(variable: Variable) -> int:
    return keys_start(variable) + sum(map(slot_size, variable.keys))


class Storage:
    def __init__(self, allocator: Allocator, options: Options, namespace: Namespace) -> None:
        self._live_blocks = allocator.before.blocks  # their maps exist, and so cannot grow
        self._options, self._namespace = options, namespace
        self._blocks = allocator.blocks
        self._locations = allocator.locations
        self._holders = allocator.holders
        self._hashes: dict[str, MapSpec] = {}
        self._goroutine_blocks: dict[str, MapSpec] = {}
        self._locals: dict[int, int] = {}
        self.local_bytes = 0

    def local(self, variable: Variable) -> int:
        """Its offset among the clause-local variables."""
        if variable.id not in self._locals:
            self._locals[variable.id] = self.local_bytes
            self.local_bytes += size_of(variable)
        return self._locals[variable.id]

    def location(self, variable: Variable) -> Location:
        found = self._locate(variable.id, _KINDS[variable.lifetime], size_of(variable))
        if is_handle(variable.type):
            self._holders.add(found.block)
        return found

    def literal(self, text: bytes) -> Location:
        """Room for a string constant whose address is taken, and may be kept."""
        return self._locate(text, "globals", len(text) // WORD * WORD + WORD)

    def _locate(self, key: int | bytes, kind: str, size: int) -> Location:
        if key not in self._locations:
            names = [name for name in self._blocks if name.startswith(kind)]
            name = names[-1] if names else ""
            used, capacity = self._blocks.get(name, (0, 0))
            is_open = bool(name) and name not in self._live_blocks
            if used + size > (_LARGEST[kind] if is_open else capacity):
                name, used, capacity, is_open = f"{kind}_{len(names)}", 0, 0, True
            capacity = used + size + _SPARE[kind] if is_open else capacity
            self._blocks[name] = used + size, capacity
            self._locations[key] = Location(name, used)
        return self._locations[key]

    def hash(self, variable: Variable) -> MapSpec:
        """Its keys and values may be longer than the variable's own."""
        key, value = _rounded(key_size(variable)), _rounded(size_of(variable))
        name = (
            f"{THREAD_ARRAYS if variable.lifetime is Lifetime.THREAD else 'arrays'}_{key}_{value}"
        )
        if any(map(is_handle, (variable.type, *variable.keys))):
            self._holders.add(name)
        return self._hashes.setdefault(name, self._sized(name, key, value))

    def of_goroutines(self, block: str) -> tuple[str, int]:
        """The map beside a thread's block, and the bytes of variables in each of its values."""
        _, size = self._blocks[block]
        name = f"{GOROUTINE_BLOCKS}_{block.rpartition('_')[2]}_{size}"
        self._goroutine_blocks[name] = self._sized(name, BLOCK_KEY_BYTES, size + WORD)
        return name, size

    def _sized(self, name: str, key: int, value: int) -> MapSpec:
        # The kernel's buckets come in powers of two, so the elements may as well.
        wanted = max(self._options.dynvarsize // (key + value + _ELEMENT_OVERHEAD), 1)
        rows = 1 << (wanted - 1).bit_length()
        if is_default(self._options, "dynvarsize"):
            # A power of two still, since the C depends on it and is cached.
            rows = 1 << Share.VARIABLES.rows(rows, key, value, self._shapes).bit_length() - 1
        return MapSpec(name, MapKind.HASH, key, value, rows)

    @cached_property
    def _shapes(self) -> int:
        """About how many hash maps the variables need."""
        variables = [each for each in self._namespace.names.values() if isinstance(each, Variable)]
        sizes = {(_rounded(key_size(x)), _rounded(size_of(x))) for x in variables if is_hashed(x)}
        return max(len(sizes), 1)

    def global_blocks(self) -> dict[str, int]:
        return {
            name: size for name, (_, size) in self._blocks.items() if name.startswith("globals")
        }

    def finish(self) -> tuple[MapSpec, ...]:
        """The maps, at their final sizes."""
        if len(self._blocks) + len(self._hashes) > _MOST_MAPS:
            raise DtlError(
                f"the variables would need more than {_MOST_MAPS} maps; "
                "use associative arrays with fewer different sizes of key and element"
            )
        blocks = (
            data_map(name, size)
            if name.startswith("globals")
            else MapSpec(name, MapKind.TASK_STORAGE, 4, size)
            for name, (_, size) in self._blocks.items()
        )
        return (*blocks, *self._hashes.values(), *self._goroutine_blocks.values())


def _rounded(size: int) -> int:
    """Up, by at most a quarter."""
    step = max(WORD, 1 << max(size.bit_length() - 3, 0))
    return -(-size // step) * step
