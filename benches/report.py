"""Turns the benchmarks' JSON lines into one Markdown table of ratios."""

import argparse
import fileinput
import json
import statistics
from dataclasses import dataclass, field


@dataclass
class Row:
    """One path, with what each contender measured."""

    interface: str
    path: str
    unit: str
    runs: dict[str, list[float]] = field(default_factory=dict)

    @property
    def values(self) -> dict[str, float]:
        return {who: statistics.median(runs) for who, runs in self.runs.items()}

    @property
    def fastest_peer(self) -> str | None:
        peers = [who for who in self.values if who != "tripword"]
        return min(peers, key=self.values.__getitem__, default=None)

    @property
    def ratio(self) -> float | None:
        peer, ours = self.fastest_peer, self.values.get("tripword", 0)
        return self.values[peer] / ours if peer and ours > 0 else None

    def show(self, who: str) -> str:
        value, unit = self.values[who], self.unit
        if unit == "ns" and value >= 1e4:
            value, unit = (value / 1e6, "ms") if value >= 1e7 else (value / 1e3, "µs")
        return f"{figure(value)} {unit}"

    def cells(self) -> list[str]:
        peer, ratio = self.fastest_peer, self.ratio
        return [
            self.interface,
            self.path,
            self.show("tripword") if "tripword" in self.values else "",
            f"{self.show(peer)}, {peer}".replace("<", r"\<") if peer else "",
            f"{figure(ratio)}x" if ratio else "",
        ]


def figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def read_rows(files: list[str]) -> list[Row]:
    rows: dict[tuple[str, str], Row] = {}
    with fileinput.input(files, encoding="utf-8") as lines:
        # Criterion writes its own report between the rows.
        for result in (json.loads(line) for line in lines if line.startswith("{")):
            key = (result["interface"], result["path"])
            row = rows.setdefault(key, Row(*key, unit=result.get("unit", "ns")))
            row.runs.setdefault(result["who"], []).append(result.get("ns", result.get("value")))
    return sorted(rows.values(), key=lambda row: (row.interface != "Rust", row.interface))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", help="JSON lines; standard input if none")
    print("| interface | path | tripword | fastest peer | ratio |")
    print("|---|---|--:|---|--:|")
    for row in read_rows(parser.parse_args().files):
        print("|", " | ".join(row.cells()), "|")


if __name__ == "__main__":
    main()
