"""What the profiler has seen: events for a trace, and running statistics."""

import json
import math
import os
import threading
from collections import defaultdict
from dataclasses import dataclass
from typing import Any, Literal

from relight._engine import inert
from relight._engine.formats import Path, replacing

Quantity = Literal["Time", "Memory", "Counter"]
_UNITS: dict[Quantity, str] = {"Time": "ms", "Memory": "kB", "Counter": ""}
#: Each column of the statistics, by the name under which it can be sorted.
COLUMNS = {"count": "Count", "total": "Total", "min": "Min", "max": "Max", "avg": "Avg"}

_Rows = dict[str, dict[str, float]]


@dataclass
class _Tally:
    count: int = 0
    total: float = 0
    least: float = math.inf
    most: float = -math.inf

    def add(self, value: float) -> None:
        self.count, self.total = self.count + 1, self.total + value
        self.least, self.most = min(self.least, value), max(self.most, value)

    def row(self) -> dict[str, float]:
        values = self.count, self.total, self.least, self.most, self.total / self.count
        return dict(zip(COLUMNS.values(), values, strict=True))


class Recording:
    """Threads may share it. Times are nanoseconds from `time.perf_counter_ns`."""

    def __init__(self) -> None:
        self.events: list[dict[str, Any]] = []
        self._tallies: dict[tuple[Quantity, str, str], _Tally] = defaultdict(_Tally)
        self._lock = threading.Lock()

    def add_event(self, phase: str, category: str, name: str, time: int, **fields: Any) -> None:
        """Add an event in Chrome's trace format."""
        place = {"pid": os.getpid(), "tid": threading.get_native_id()}
        self.events.append({"name": name, "cat": category, "ph": phase, "ts": time / 1e3, **place, **fields})

    def tally(self, quantity: Quantity, category: str, name: str, value: float) -> None:
        """Add a measurement to the statistics."""
        with self._lock:
            self._tallies[quantity, category, name].add(value)

    def save_trace(self, path: Path) -> None:
        """Write all events so far."""
        with replacing(path) as file:
            file.write(json.dumps({"traceEvents": self.events.copy(), "displayTimeUnit": "ms"}).encode())

    def statistics(self, column: str, ascending: bool, reset: bool) -> dict[Quantity, dict[str, _Rows]]:
        """Return sorted rows by quantity, category and name."""
        with self._lock:
            rows = {key: tally.row() for key, tally in self._tallies.items()}
            if reset:
                self._tallies.clear()
        found: dict[Quantity, dict[str, _Rows]] = {"Time": {}, "Memory": {}}
        for key in sorted(rows, key=lambda key: rows[key][column], reverse=not ascending):
            quantity, category, name = key
            found.setdefault(quantity, {}).setdefault(category, {})[name] = rows[key]
        return found


def as_json(statistics: dict[Quantity, dict[str, _Rows]]) -> str:
    """Return the statistics and their units."""
    return json.dumps({**statistics, "Unit": {name: unit for name, unit in _UNITS.items() if unit}}, indent=4)


def as_table(statistics: dict[Quantity, dict[str, _Rows]]) -> str:
    """Return a table for each category."""
    lines = ["Profile Statistics:"]
    for quantity, categories in statistics.items():
        unit = f" ({_UNITS[quantity]})" if _UNITS[quantity] else ""
        titles = "".join((title if title == "Count" else title + unit).rjust(16) for title in COLUMNS.values())
        for category, rows in zip(map(inert, categories), categories.values(), strict=True):
            width = max(24, *(len(inert(name)) for name in rows))
            lines += ["", category, "=" * len(category), f"{'Name':<{width}}{titles}"]
            for name, row in rows.items():
                count, *values = row.values()
                lines.append(f"{inert(name):<{width}}{count:>16}" + "".join(f"{value:>16.4f}" for value in values))
    return "\n".join(lines) + "\n"
