"""The report of an inspection: its data, its page, its saved file and the gate."""
