"""Usage: doc_blocks.py C_COMPILE CPP_COMPILE LINK FILE...

Compiles and runs each ```c and ```cpp block of the Markdown files, in an empty directory.
"""

import re
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

BLOCK = re.compile(r"^```(c|cpp)\n(.*?)^```$", re.DOTALL | re.MULTILINE)


def passes(source: str, language: str, compiler: list[str], link: list[str]) -> bool:
    with tempfile.TemporaryDirectory() as folder:
        file, program = Path(folder, f"block.{language}"), Path(folder, "block")
        file.write_text(source, encoding="utf-8")
        if subprocess.call([*compiler, file, "-o", program, *link]) != 0:
            return False
        return subprocess.call([program], cwd=folder, stdout=subprocess.DEVNULL, timeout=300) == 0


def main(c_compile: str, cpp_compile: str, link: str, *files: str) -> int:
    compilers = {"c": shlex.split(c_compile), "cpp": shlex.split(cpp_compile)}
    results: list[bool] = []
    for file in files:
        text = Path(file).read_text(encoding="utf-8")
        for block in BLOCK.finditer(text):
            language, code = block.groups()
            line = text.count("\n", 0, block.start(2)) + 1
            source = f'#line {line} "{file}"\n{code}'
            results.append(passes(source, language, compilers[language], shlex.split(link)))
            print("ok" if results[-1] else "FAILED", f"{file}:{line}", flush=True)
    return 0 if results and all(results) else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
