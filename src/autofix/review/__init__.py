"""Rule on someone else's patch: the user's, an agent's or a proposer's."""
