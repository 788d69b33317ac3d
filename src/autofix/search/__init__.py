"""Generate edits, screen them, group them by behaviour, decide, and go on to the next fault."""
