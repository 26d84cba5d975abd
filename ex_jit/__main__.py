"""`python -m ex_jit` is the `ex-jit` command."""

import sys

from ex_jit.cli import main

if __name__ == "__main__":
    sys.exit(main())
