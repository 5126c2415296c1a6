"""The functions in which the last few seconds' samples fell, and who called them."""

from __future__ import annotations

from collections import Counter, deque

from dtl.base.tuples import NamedTuple
from dtl.model.values import Aggregation
from dtl.output.profile import frames_of, function_label

SECONDS = 10  # of samples that are kept
_Path = tuple[str, ...]  # functions, innermost first


class Cost(NamedTuple):
    function: str
    own: int
    total: int  # with all that it called; a sample counts once, however deep the recursion


class Hottest:
    def __init__(self) -> None:
        self._intervals: deque[Counter[_Path]] = deque(maxlen=SECONDS)
        self._paths: Counter[_Path] = Counter()
        self._costs: list[Cost] = []

    @property
    def samples(self) -> int:
        return self._paths.total()

    @property
    def seconds(self) -> int:
        return len(self._intervals)

    def add(self, interval: Aggregation) -> None:
        """One second's samples, by stack."""
        paths: Counter[_Path] = Counter()
        for keys, count in interval.rows:
            assert isinstance(count, int)
            frames = [frame for frame in reversed(frames_of(keys)) if frame.module]
            paths[tuple(map(function_label, frames)) or ("[no stack]",)] += count
        self._intervals.append(paths)
        self._paths = sum(self._intervals, Counter[_Path]())
        own: Counter[str] = Counter()
        total: Counter[str] = Counter()
        for path, count in self._paths.items():
            own[path[0]] += count
            for function in set(path):
                total[function] += count
        self._costs = [Cost(function, own[function], count) for function, count in total.items()]

    def costs(self, by_total: bool) -> list[Cost]:
        def rank(cost: Cost) -> tuple[int, int, str]:
            first, second = (cost.total, cost.own) if by_total else (cost.own, cost.total)
            return -first, -second, cost.function

        return sorted(self._costs, key=rank)

    def callers(self, function: str, depth: int) -> list[tuple[_Path, int]]:
        """The chains of up to `depth` callers that led to its outermost call, commonest first."""
        chains: Counter[_Path] = Counter()
        for path, count in self._paths.items():
            if function in path:
                start = len(path) - path[::-1].index(function)
                chains[path[start : start + depth]] += count
        return chains.most_common()
