"""Which variables keep ever more graph alive."""

from collections import defaultdict
from dataclasses import dataclass
from itertools import pairwise

from autofix.model.trace import GraphSize, Trace


@dataclass(frozen=True)
class Growth:
    #: The latest measurement, and the frame of its stack that names the variable.
    size: GraphSize
    depth: int
    #: The old nodes at each measurement.
    counts: list[int]


def growing(run: Trace) -> dict[str, Growth]:
    """By variable. The key "" stands for growth that no variable was found to hold."""
    series: dict[str, list[tuple[GraphSize, int, int]]] = defaultdict(list)
    for size in run.sizes:
        for depth, path, count in {path: (d, path, c) for d, path, c in size.kept}.values():
            series[path].append((size, depth, count))
    found = {}
    for path, points in series.items():
        counts = [count for *_, count in points]
        if _rises(counts):
            found[path] = Growth(points[-1][0], points[-1][1], counts)
    everything = [measured.old for measured in run.sizes]
    if not found and _rises(everything):
        found[""] = Growth(run.sizes[-1], 0, everything)
    return found


def _rises(counts: list[int]) -> bool:
    rises = [later > earlier for earlier, later in pairwise(counts)]
    if len(rises) < 2:
        return False
    # A total that starts afresh every epoch still rises for most of it.
    from_the_start = all(rises[:2]) and (all(rises) or sum(rises) >= 3)
    return from_the_start or (all(rises[-3:]) and counts[-1] > 2 * counts[-min(4, len(counts))])
