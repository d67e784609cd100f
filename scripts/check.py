"""Set everything up, and run ruff, import-linter, mypy and pytest. Arguments go to pytest."""

import sys

from environment import prepare_environment, run_program

prepare_environment("dev")
run_program("ruff", "check")
run_program("ruff", "format", "--check")
run_program("lint-imports")
run_program("mypy")
run_program("pytest", "-n", "auto", "--maxprocesses", "4", "--dist", "worksteal", *sys.argv[1:])
