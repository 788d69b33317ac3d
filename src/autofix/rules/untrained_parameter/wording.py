"""The rule's name."""

RULE = "untrained-parameter"
