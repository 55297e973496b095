"""Counts the instructions of one call with callgrind, beside another commit's if one is given.

Each language has a program that uses only the released API. It reads a case from each line: an
interface, a streak or `default`, and three scripts in which `s` is a call that succeeds and `f` one
that fails. It plays them on one breaker, calls getppid after each, where callgrind cuts its count,
and prints the circuit's state. The first script warms up. A row is the third's instructions less
the second's, for each call more, so it includes the caller's loop and nothing that is done once.
Under valgrind a clock is read by a system call, whose instructions are not counted.
"""

import argparse
import hashlib
import os
import random
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[1]
WORK = ROOT / "target/instructions"
CALLS = 5000
# Only the warm-up of the rejected calls reaches it.
STREAK = 1000
# Without this feature rustix reads the vDSO that valgrind has unmapped. 0.1 does not set it.
AUXV = "use-libc-auxv"


class Case(NamedTuple):
    interface: str
    streak: str
    name: str
    scripts: tuple[str, str, str]
    state: str = "closed"

    def __str__(self) -> str:
        policy = "default" if self.streak == "default" else "fixed streak"
        return f"{self.interface:<10} {policy:<13} {self.name:<11}"


def among_errors(share: float) -> tuple[str, str, str]:
    draws = random.Random(1)
    script = "".join("f" if draws.random() < share else "s" for _ in range(CALLS))
    return script, script, 2 * script


HEALTHY = ("s" * 100, "s" * CALLS, "ss" * CALLS)
# A success between the failures keeps any policy closed.
FAILING = ("ffs" * 100, "fs" * CALLS, "ffs" * CALLS)
REJECTED = ("f" * (STREAK + 100), *HEALTHY[1:])


def cases(*interfaces: str, error_shares: tuple[float, ...] = ()) -> Iterator[Case]:
    for interface in interfaces:
        for streak in (str(STREAK), "default"):
            yield Case(interface, streak, "healthy", HEALTHY)
            yield Case(interface, streak, "failing", FAILING)
            yield Case(interface, streak, "rejected", REJECTED, "open")
            for share in error_shares:
                yield Case(interface, streak, f"{share:.0%} errors", among_errors(share))


def run(*command: str | Path, cwd: Path = ROOT, **variables: str) -> None:
    subprocess.run(command, cwd=cwd, env=os.environ | variables, check=True)


class Checkout:
    """A copy of the project, whose programs are built in a folder of their own."""

    def __init__(self, folder_or_commit: str) -> None:
        if Path(folder_or_commit, "core").is_dir():
            self.source = Path(folder_or_commit).resolve()
            self.out = WORK / hashlib.sha256(bytes(self.source)).hexdigest()[:12]
            return
        resolve = ["git", "rev-parse", "--verify", f"{folder_or_commit}^{{commit}}"]
        commit = subprocess.check_output(resolve, cwd=ROOT, text=True).strip()
        self.out = WORK / commit[:12]
        self.source = self.out / "source"
        if not self.source.exists():
            self.out.mkdir(parents=True, exist_ok=True)
            run("git", "archive", "--output", self.out / "source.tar", commit)
            shutil.unpack_archive(self.out / "source.tar", self.source)

    def rust(self) -> list[str | Path]:
        package = self.out / "rust"
        package.mkdir(parents=True, exist_ok=True)
        shutil.copy(self.source / "Cargo.lock", package)
        (package / "Cargo.toml").write_text(f"""
            package = {{ name = "calls", edition = "2024" }}
            bin = [{{ name = "calls", path = '{HERE / "calls.rs"}' }}]
            dependencies.tripword.path = '{self.source / "core"}'
            dependencies.rustix = {{ version = "1", features = ["{AUXV}"] }}
            profile.release.package.tripword.codegen-units = 1
            profile.release.package.calls.codegen-units = 1
            [workspace]
        """)
        run("cargo", "build", "--quiet", "--release", "--target-dir", "target", cwd=package)
        return [package / "target/release/calls"]

    def binding(self, package: str, profile: str = "release") -> Path:
        run(
            *("cargo", "build", "--quiet", "--locked", "--target-dir", self.out),
            *("--profile", profile),
            *("--package", package, "--package", "tripword", "--no-default-features"),
            *("--features", f"tripword/fleet,rustix/{AUXV}"),
            cwd=self.source,
            PYO3_PYTHON=sys.executable,
            PYO3_BUILD_EXTENSION_MODULE="1",
        )
        return self.out / profile

    def c(self) -> list[str | Path]:
        has_own_profile = "[profile.c-release]" in (self.source / "Cargo.toml").read_text()
        profile = "c-release" if has_own_profile else "release"
        library = self.binding("tripword-ffi", profile) / "libtripword.so"
        program = self.out / "calls"
        run("cc", "-O2", "-I", self.source / "include", HERE / "calls.c", library, "-o", program)
        # The library's soname is not the name of its file.
        return ["env", f"LD_PRELOAD={library}", program]

    def python(self) -> list[str | Path]:
        module = self.binding("tripword-python") / "lib_native.so"
        package = self.out / "python/tripword"
        shutil.rmtree(package, ignore_errors=True)
        unbuilt = shutil.ignore_patterns("*.so")
        shutil.copytree(self.source / "python/tripword", package, ignore=unbuilt)
        shutil.copy(module, package / "_native.so")
        variables = [f"PYTHONPATH={package.parent}", "PYTHONHASHSEED=0"]
        return ["env", *variables, sys.executable, "-S", HERE / "calls.py"]


LANGUAGES = {
    "rust": (Checkout.rust, [*cases("call", "permit", error_shares=(0.01, 0.3))]),
    "c": (Checkout.c, [*cases("call", "permit")]),
    "python": (Checkout.python, [*cases("decorator")]),
}


def count(program: list[str | Path], played: list[Case]) -> Iterator[float | str]:
    """Each case's instructions per call, or its circuit's state if that is not the one meant."""
    lines = "".join(f"{case.interface} {case.streak} {' '.join(case.scripts)}\n" for case in played)
    with tempfile.NamedTemporaryFile("r") as profile:
        callgrind = ["valgrind", "--quiet", "--tool=callgrind", "--trace-children=yes"]
        cuts = ["--dump-before=getppid", "--combine-dumps=yes"]
        command = [*callgrind, *cuts, f"--callgrind-out-file={profile.name}", *program]
        done = subprocess.run(command, input=lines, capture_output=True, text=True)
        if done.returncode:
            sys.exit(done.stderr)
        totals = re.findall(r"^totals: (\d+)", Path(profile.name).read_text(), re.MULTILINE)
    rows = zip(played, done.stdout.split(), totals[1::3], totals[2::3], strict=True)
    for case, state, short, long in rows:
        yield (int(long) - int(short)) / CALLS if state == case.state else state


def cells(counts: tuple[float | str, ...]) -> str:
    text = "".join(f"{n:>10.1f}" if isinstance(n, float) else f"{n:>10}" for n in counts)
    match counts:
        case float(here), float(there):
            return f"{text}{here / there - 1:>+9.1%}"
    return text


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--languages", nargs="+", choices=LANGUAGES, default=LANGUAGES)
    parser.add_argument("--against", metavar="FOLDER_OR_COMMIT")
    arguments = parser.parse_args()
    checkouts = [Checkout(name) for name in (str(ROOT), arguments.against) if name]
    print(f"{'instructions per call':<43}{'here':>10} {arguments.against or '':>9}")
    for language in arguments.languages:
        build, played = LANGUAGES[language]
        columns = [count(build(checkout), played) for checkout in checkouts]
        for case, *counts in zip(played, *columns, strict=True):
            print(f"{language:<7}{case}{cells(tuple(counts))}", flush=True)


if __name__ == "__main__":
    main()
