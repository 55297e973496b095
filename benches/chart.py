"""Draws the headline rows of the benchmarks, each beside its fastest peer."""

import argparse

import matplotlib.pyplot as plt
from report import read_rows

HEADLINES = {
    ("Rust", "closed, success, 1 thread"): "Rust, a healthy call",
    ("Rust", "closed, success, 2 threads"): "Rust, the same on 2 threads",
    ("Rust", "rejected while open, 1 thread"): "Rust, a rejection",
    ("C", "closed, success, 1 thread"): "C, a healthy call",
    ("Python", "decorator, time added"): "Python, decorator",
    ("Python", "async decorator, time added"): "Python, async decorator",
    ("Python", "rejection raised and caught"): "Python, a rejection",
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("picture", help="the file to write")
    parser.add_argument("files", nargs="+", help="the benchmarks' JSON lines")
    arguments = parser.parse_args()
    by_path = {(row.interface, row.path): row for row in read_rows(arguments.files)}
    rows = [by_path[path] for path in HEADLINES]

    plt.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "tripword"})
    figure, axes = plt.subplots(figsize=(9, 3.2), layout="constrained")
    bars = axes.barh(list(HEADLINES.values()), [row.ratio for row in rows], color="#2a6f97")
    labels = [
        f"{row.ratio:.1f}x: {row.show('tripword')} against {row.show(row.fastest_peer)}"
        for row in rows
    ]
    axes.bar_label(bars, labels, padding=4, fontsize=9)
    axes.axvline(1, color="#999999", linewidth=1, zorder=0)
    axes.invert_yaxis()
    axes.margins(x=0.45)
    axes.set_xlabel("times as fast as the fastest peer")
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(arguments.picture, metadata={"Date": None})


if __name__ == "__main__":
    main()
