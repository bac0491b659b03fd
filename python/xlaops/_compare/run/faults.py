"""Faults that show while a program runs, such as a race in a kernel or a bad ragged exchange."""

from xlaops._diagnostics.findings import Finding


class RunFault(Exception):
    """Ends a comparison. Its finding is the verdict."""

    def __init__(self, finding: Finding) -> None:
        super().__init__(str(finding))
        self.finding = finding
