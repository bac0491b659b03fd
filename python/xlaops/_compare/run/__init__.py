"""The verdict: both programs are compiled whole and run on equal arguments."""
