"""The rule's name."""

RULE = "step-protocol"
