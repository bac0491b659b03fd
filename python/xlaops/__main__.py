"""`python -m xlaops` is the `xlaops` command."""

import sys

from xlaops._cli import main

if __name__ == "__main__":
    sys.exit(main())
