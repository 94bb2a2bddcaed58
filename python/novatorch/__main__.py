"""`python -m novatorch` is the `novatorch` command."""

import sys

from novatorch.cli import main

if __name__ == "__main__":
    sys.exit(main())
