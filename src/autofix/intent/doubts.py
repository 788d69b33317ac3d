"""For a fault whose every mend changes what its author may have chosen."""

from autofix.model.decision import Evidence, EvidenceKind, Weight

MAY_BE_MEANT = EvidenceKind("the run does not show that the mend is wanted", Weight.DOUBT)


def doubt(text: str) -> list[Evidence]:
    return [Evidence(MAY_BE_MEANT, None, text)]
