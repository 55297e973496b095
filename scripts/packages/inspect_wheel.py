"""Checks a wheel's size, and that it holds the licences, the types and every module."""

import sys
from pathlib import Path, PurePosixPath
from zipfile import ZipFile

LARGEST = 8_000_000
SOURCES = Path(__file__).parents[2] / "python"

wheel = Path(sys.argv[1])
size = wheel.stat().st_size
print(f"{wheel.name}: {size / 1e6:.2f} MB")
assert size < LARGEST, f"the wheel has {size} bytes"

with ZipFile(wheel) as archive:
    held = {PurePosixPath(name) for name in archive.namelist()}
wanted = {"tripword/py.typed", "tripword/_native.pyi"}
wanted |= {path.relative_to(SOURCES).as_posix() for path in SOURCES.glob("tripword/*.py")}
missing = wanted - {str(path) for path in held}
missing |= {"LICENSE-APACHE", "LICENSE-MIT"} - {path.name for path in held}
assert not missing, f"the wheel lacks {sorted(missing)}"

stray = [
    path for path in held if path.parts[0].split("-")[0] != "tripword" or path.suffix == ".pyc"
]
assert not stray, f"the wheel also holds {stray}"
