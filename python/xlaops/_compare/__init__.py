"""`xlaops.compare`: running a program twice, and finding the line where the two runs part."""
