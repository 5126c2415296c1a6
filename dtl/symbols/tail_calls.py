"""The functions that ran between two adjacent frames and left by a jump.

If the call before the caller's return address does not call the next frame's function, the tail
jumps from its target are searched for routes to that function.
"""

from __future__ import annotations

from collections.abc import Callable

from dtl.binary.imports import Slot
from dtl.binary.module import Module
from dtl.binary.modules import Modules
from dtl.binary.symtab import LOCAL, Function, Symbol
from dtl.model.frames import ImageKind, Location
from dtl.symbols.functions import function_at
from dtl.symbols.routes import GAP, Edge, Node, Step, is_on_cycle, shared_steps
from dtl.symbols.thunks import thunk_at
from dtl.symbols.transfers import Transfer, Transfers, Way

_MAX_FUNCTIONS = 200  # in one search; any beyond count as jumping anywhere
_ANYWHERE = [Edge(0, None)]

_Targets = list[Node | None]  # None stands for any function


def missing_calls(
    modules: Modules, transfers: Callable[[Module], Transfers], caller: Location, callee: Location
) -> list[Step]:
    """Outermost first. The caller's address is a return address."""
    home, away = modules.of_image(caller.image), modules.of_image(callee.image)
    if home is None or away is None:
        return []
    call = transfers(home).call(caller.address)
    if call is None or call.way == Way.UNKNOWN:
        return []
    function = _whole(away, callee.address - (not callee.exact))
    if function is None:
        return []
    steps = _Search(modules, transfers, away, function).run(home, call)
    if steps is None:  # the call went elsewhere, by a route that the code does not show
        return [] if caller.guessed or callee.guessed else [GAP]
    return steps


def _whole(module: Module, address: int) -> Function | None:
    """The function that holds an address, or whose `.cold` part does."""
    function = function_at(module, address)
    return function_at(module, function.parent) if function and function.parent else function


class _Search:
    def __init__(
        self,
        modules: Modules,
        transfers: Callable[[Module], Transfers],
        module: Module,
        function: Function,
    ) -> None:
        self._modules, self._transfers = modules, transfers
        self._module, self._function = module, function
        self._goal = Node(module.image, function.address)
        self._graph: dict[Node, list[Edge]] = {}

    def run(self, home: Module, call: Transfer) -> list[Step] | None:
        starts = self._targets(home, call)
        if self._goal in starts or None in starts or not starts:
            return []
        root = Node(home.image, -1)
        self._graph[root] = [Edge(0, start) for start in starts]
        self._explore(starts)
        # A nameless part of a function is that function, so a route ends at its owner.
        owner = next((node for node in self._graph if self._owns_goal(node)), None)
        if owner is None and self._is_fragment():
            owner = self._resumed()
            if owner is None:  # It is a part of the function called, unless that can jump away.
                may_jump = any(self._graph[start] for start in starts if start)
                return [GAP] if may_jump and not self._function.symbols else []
        goal = owner or self._goal
        if goal in starts:
            return []
        steps = shared_steps(self._graph, root, goal)
        if steps is None:
            return None
        if steps[-1] != GAP:
            self._explore([goal], past_goal=True)
            if is_on_cycle(self._graph, goal):
                steps.append(GAP)
        return steps[1:]

    def _is_fragment(self) -> bool:
        function = self._function
        is_named_whole = function.symbols and not function.name.startswith("_dl_runtime_")
        return not is_named_whole and self._transfers(self._module).is_fragment(function)

    def _resumed(self) -> Node | None:
        """The function into whose middle the goal, a nameless part, jumps back."""
        for exit in () if self._function.symbols else self._exits(self._goal):
            other = function_at(self._module, exit.address) if exit.way == Way.PART else None
            whole = other and not self._transfers(self._module).is_fragment(other)
            if other and whole and other.address != exit.address:
                return Node(self._goal.image, other.address)
        return None

    def _owns_goal(self, node: Node) -> bool:
        if self._function.symbols or node.image != self._goal.image or node.address < 0:
            return False
        return any(
            exit.way == Way.PART and self._goal.address <= exit.address < self._function.end
            for exit in self._exits(node)
        )

    def _explore(self, starts: _Targets, *, past_goal: bool = False) -> None:
        queue = list(starts)
        for node in queue:
            if node is None or node in self._graph or (node == self._goal and not past_goal):
                continue
            full = len(self._graph) > _MAX_FUNCTIONS
            self._graph[node] = _ANYWHERE if full else self._edges(node)
            queue += [edge.target for edge in self._graph[node]]

    def _exits(self, node: Node) -> list[Transfer]:
        module = self._modules.of_image(node.image)
        function = module and function_at(module, node.address)
        if not (module and function and function.size):
            return [Transfer(0, Way.UNKNOWN)]
        return self._transfers(module).exits(function)

    def _edges(self, node: Node) -> list[Edge]:
        module = self._modules.of_image(node.image)
        if module is None:
            return _ANYWHERE
        return [
            Edge(exit.after, target)
            for exit in self._exits(node)
            if exit.way != Way.PART
            for target in self._targets(module, exit)
            if target != node  # a loop
        ]

    def _targets(self, module: Module, transfer: Transfer) -> _Targets:
        """Each function to which a call or a jump could lead."""
        if transfer.way == Way.ADDRESS:
            return self._at(module, transfer.address)
        if transfer.way == Way.SLOT:
            return self._through(module, module.imports.slots.get(transfer.address))
        if transfer.way == Way.NAME:
            own = module.functions.named(transfer.name)
            return self._defined(module, own) if own else self._imported(module, transfer.name)
        return [None]

    def _at(self, module: Module, address: int) -> _Targets:
        function = _whole(module, address)
        if function is None:
            return [None]
        node = Node(module.image, function.address)
        if node != self._goal and (thunk := thunk_at(module, address)):
            return [None] if thunk.register else []
        if node != self._goal and function.name.endswith("@plt"):
            return self._through(module, module.imports.of_stub(function.address))
        return [node]

    def _through(self, module: Module, slot: Slot | None) -> _Targets:
        if slot is None:
            return [None]
        if slot.name:
            return self._imported(module, slot.name)
        if slot.ifunc:
            return self._chosen(module, slot.address)
        function = _whole(module, slot.address)
        return [Node(module.image, function.address) if function else None]

    def _imported(self, user: Module, name: str) -> _Targets:
        """The loader binds a name to its first definition in the process.

        A plug-in's own definitions are hidden from other plug-ins, so the user's own, and that of
        the module where the route ends, remain possible too.
        """
        if any(symbol.name == name for symbol in self._function.symbols):
            return [self._goal]
        definers = [self._module]
        for scope in self._modules.scopes(user.image):
            if self._goal.image in scope or self._module.kind is ImageKind.VDSO:
                files = (image for image in scope if image.kind is ImageKind.FILE)
                found = filter(None, map(self._modules.of_image, files))
                definers.append(next((m for m in found if _exports(m, name)), self._module))
        targets = [
            target
            for module in dict.fromkeys(definers)
            for target in self._defined(module, _exports(module, name))
        ]
        return targets or [None]

    def _defined(self, module: Module, symbols: list[Symbol]) -> _Targets:
        targets: _Targets = []
        for symbol in [each for each in symbols if each.default_version] or symbols:
            if symbol.ifunc:
                targets += self._chosen(module, symbol.address)
            else:
                targets.append(Node(module.image, symbol.address))
        return targets

    def _chosen(self, module: Module, resolver: int) -> _Targets:
        """What an IFUNC stands for. Nothing shows which was picked, unless it is the goal."""
        choices = self._transfers(module).choices(resolver)
        if module.image == self._goal.image and self._goal.address in choices:
            return [self._goal]
        if self._module.kind is ImageKind.VDSO or not choices:
            return [None]
        return [Node(module.image, address) for address in choices]


def _exports(module: Module, name: str) -> list[Symbol]:
    if module.section(".dynsym"):
        return [symbol for symbol in module.maybe_exported(name) if symbol.exported]
    symbols = module.functions.named(name)
    return [symbol for symbol in symbols if not symbol.flags & LOCAL]  # of a debug file alone
