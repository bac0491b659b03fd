"""The place: both programs are stepped through, and their values related line by line."""
