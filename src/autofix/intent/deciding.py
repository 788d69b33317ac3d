"""From surviving behaviours and evidence to a decision. No other code chooses between them."""

from collections.abc import Sequence
from dataclasses import dataclass

from autofix.model.decision import Effect, Evidence, Level, Standing, Weight


@dataclass(frozen=True, eq=False)
class Contender:
    """What was measured of one behaviour."""

    #: The effects of all the edits that have it.
    effects: frozenset[Effect]
    level: Level
    #: The statements that its best edit writes or moves.
    size: int = 1
    #: Whether it also does what no author is likely to mean, such as to starve a parameter.
    is_suspect: bool = False
    #: Whether its best edit only moves the failure on.
    is_partial: bool = False


def decide(
    contenders: Sequence[Contender], evidence: Sequence[Evidence], concerns: Level
) -> dict[Contender, Standing]:
    """Likeliest first. With none sound, only the author can choose.

    `concerns` is what any mend of the fault must change, so up to that level all depart alike.
    """
    decisive = favoured(evidence, Weight.DECIDES)
    if decisive == {Effect.SAME} and not _rules_out(evidence):
        # It only says that a cut would change nothing, which the runs have put to the test.
        decisive &= {effect for contender in contenders for effect in contender.effects}
    standings = dict.fromkeys(contenders, Standing.POSSIBLE)
    # Evidence chooses between behaviours. Where no edit has its own, the rest are still offered.
    is_met = any(decisive <= c.effects and not c.is_suspect for c in contenders)
    if len(decisive) == 1 and _rules_out(evidence) and is_met:
        for contender in contenders:
            if contender.level <= concerns and not decisive <= contender.effects:
                standings[contender] = Standing.RULED_OUT

    def departure(contender: Contender) -> tuple[bool, Level, bool]:
        return contender.is_suspect, max(contender.level, concerns), contender.is_partial

    eligible = sorted((c for c in contenders if decisive <= c.effects), key=departure)
    if eligible and not eligible[0].is_suspect:
        leader, *rivals = eligible
        is_alone = all(departure(rival) > departure(leader) for rival in rivals)
        if is_alone and (decisive or _needs_no_evidence(leader, rivals, evidence, concerns)):
            standings[leader] = Standing.SOUND

    def likelihood(contender: Contender) -> tuple[int, ...]:
        support = sum(e.weight for e in evidence if e.favours in contender.effects)
        return -standings[contender], contender.is_suspect, -support, *departure(contender)

    return {contender: standings[contender] for contender in sorted(contenders, key=likelihood)}


def favoured(evidence: Sequence[Evidence], weight: Weight) -> set[Effect | None]:
    return {piece.favours for piece in evidence if piece.weight is weight}


def _rules_out(evidence: Sequence[Evidence]) -> bool:
    return any(piece.weight is Weight.DECIDES and piece.rules_out for piece in evidence)


def _needs_no_evidence(
    leader: Contender, rivals: list[Contender], evidence: Sequence[Evidence], concerns: Level
) -> bool:
    if leader.level > concerns or not favoured(evidence, Weight.DOUBT) <= leader.effects:
        return False
    # Authors mend with small edits. Only the source's own behaviour, or evidence, outweighs that.
    smaller = [rival for rival in rivals if rival.size < leader.size and not rival.is_suspect]
    is_supported = any(piece.favours in leader.effects for piece in evidence)
    return leader.level is Level.NOTHING or is_supported or not smaller
