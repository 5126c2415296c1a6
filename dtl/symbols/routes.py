"""What all the routes through a graph of tail calls have in common."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise

from dtl.base.tuples import NamedTuple
from dtl.model.frames import Image


class Node(NamedTuple):
    """A function."""

    image: Image
    address: int


class Edge(NamedTuple):
    site: int  # the address after the jump; 0 if it is not known
    target: Node | None  # None: it could lead anywhere


class Step(NamedTuple):
    """A function that every route passes, or with no node, a stretch on which routes differ."""

    node: Node | None
    site: int = 0  # where it left, if that is the same on every route


GAP = Step(None)
Graph = Mapping[Node, Sequence[Edge]]


def shared_steps(graph: Graph, start: Node, goal: Node) -> list[Step] | None:
    """From `start` up to but without `goal`; None if there is no route.

    The steps are the goal's dominators, an indirect jump counting as one straight to the goal.
    """
    successors = {
        node: [goal if edge.target is None else edge.target for edge in edges]
        for node, edges in graph.items()
    }
    path = _path(successors, start, goal)
    if path is None:
        return None
    shared = [
        node for node in path if node in (start, goal) or not _path(successors, start, goal, node)
    ]
    useful = _leading_to(successors, goal)
    steps = []
    for node, following in pairwise(shared):
        edges = {edge for edge in graph[node] if edge.target is None or edge.target in useful}
        sites = {edge.site for edge in edges}
        steps.append(Step(node, sites.pop() if len(sites) == 1 else 0))
        if any(edge.target != following for edge in edges):
            steps.append(GAP)
    return steps


def _path(
    successors: Mapping[Node, Iterable[Node]], start: Node, goal: Node, avoided: Node | None = None
) -> list[Node] | None:
    paths = {start: [start]}
    queue = [start]
    for node in queue:
        if node == goal:
            return paths[node]
        for following in successors.get(node, ()):
            if following not in paths and following != avoided:
                paths[following] = [*paths[node], following]
                queue.append(following)
    return None


def _leading_to(successors: Mapping[Node, Iterable[Node]], goal: Node) -> set[Node]:
    predecessors: dict[Node, list[Node]] = {}
    for node, targets in successors.items():
        for target in targets:
            predecessors.setdefault(target, []).append(node)
    found, queue = {goal}, [goal]
    for node in queue:
        fresh = set(predecessors.get(node, ())) - found
        found |= fresh
        queue += fresh
    return found


def is_on_cycle(graph: Graph, node: Node) -> bool:
    """Whether direct jumps can lead from a function back to itself."""
    successors = {
        source: [edge.target for edge in edges if edge.target] for source, edges in graph.items()
    }
    return not _leading_to(successors, node).isdisjoint(successors.get(node, ()))
