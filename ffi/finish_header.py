"""Copies cbindgen's header and inline.h, and wraps each `_sized` function to pass its sizes."""

import re
import sys
import textwrap
from pathlib import Path

SIZED = re.compile(r"tripword_status (tripword_\w+)_sized\(([^)]*)\);")


def listed(opening: str, items: list[str], closing: str) -> str:
    """Wraps between the items alone."""
    unbroken = ", ".join(item.replace(" ", "~") for item in items) + closing.replace(" ", "~")
    lines = textwrap.wrap(unbroken, 100, initial_indent=opening, subsequent_indent=" " * 8)
    return "\n".join(lines).replace("~", " ")


def wrapper(function: str, declared: str) -> str:
    parameters = [parameter.strip() for parameter in declared.split(",")]
    kept = [parameter for parameter in parameters if not parameter.endswith("_size")]
    names = [re.split(r"[ *]", parameter)[-1] for parameter in parameters]
    arguments = [re.sub(r"(\w+)_size$", r"sizeof *\1", name) for name in names]
    head = listed(f"static inline tripword_status {function}(", kept, ") {")
    body = listed(f"    return {function}_sized(", arguments, ");")
    return f"{head}\n{body}\n}}\n"


header = sys.stdin.read()
inline = Path(__file__).with_name("inline.h").read_text()
wrappers = [wrapper(*match) for match in SIZED.findall(header) if f" {match[0]}(" not in inline]
if not wrappers:
    sys.exit("cbindgen gave no header")
print(header, *wrappers, inline, "#endif", sep="\n")
