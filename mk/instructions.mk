# Instructions per call, which do not depend on the processor or its load. It needs valgrind.
# LANGUAGES=rust gives those rows alone, and AGAINST=COMMIT_OR_FOLDER compares with another version.

.PHONY: bench-instructions

LANGUAGES := rust c python

bench-instructions:
	@$(PYTHON) benches/instructions/count.py --languages $(LANGUAGES) $(AGAINST:%=--against %)
