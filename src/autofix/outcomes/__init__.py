"""From the search to a Report: a patch, a question, or why there is neither."""
