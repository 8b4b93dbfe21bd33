"""The audit's result for people: as text, and as a web page."""
