"""Rows of the table whose edits cannot be enumerated from the slice alone."""
