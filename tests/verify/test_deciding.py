"""From surviving behaviours and evidence to a decision."""

import pytest

from autofix.intent.deciding import Contender, decide
from autofix.model.decision import Effect, Evidence, Level, Standing, Weight

SOUND, POSSIBLE, OUT = Standing.SOUND, Standing.POSSIBLE, Standing.RULED_OUT


def behaviour(effect, level, **more):
    return Contender(frozenset({effect}), level, **more)


def said(weight, effect, rules_out=True):
    return Evidence(weight, effect, "seen", rules_out)


CARRY, RESET = behaviour(Effect.SAME, Level.NOTHING), behaviour(Effect.RESTART, Level.VALUES)


@pytest.mark.parametrize(
    ("evidence", "standings"),
    [
        ([], [(CARRY, SOUND), (RESET, POSSIBLE)]),
        ([said(Weight.HINT, Effect.RESTART)] * 9, [(CARRY, SOUND), (RESET, POSSIBLE)]),
        ([said(Weight.DOUBT, Effect.RESTART)], [(RESET, POSSIBLE), (CARRY, POSSIBLE)]),
        ([said(Weight.DOUBT, None)], [(CARRY, POSSIBLE), (RESET, POSSIBLE)]),
        ([said(Weight.DECIDES, Effect.RESTART)], [(RESET, SOUND), (CARRY, OUT)]),
        ([said(Weight.DECIDES, Effect.RESTART, False)], [(RESET, SOUND), (CARRY, POSSIBLE)]),
        ([said(Weight.DECIDES, Effect.CUT)], [(CARRY, POSSIBLE), (RESET, POSSIBLE)]),
        (
            [said(Weight.DOUBT, Effect.RESTART), said(Weight.DECIDES, Effect.SAME)],
            [(CARRY, SOUND), (RESET, POSSIBLE)],
        ),
        (
            [said(Weight.DECIDES, effect) for effect in (Effect.RESTART, Effect.SAME)],
            [(CARRY, POSSIBLE), (RESET, POSSIBLE)],
        ),
    ],
)
def test_only_evidence_that_has_earned_it_decides(evidence, standings):
    assert list(decide([CARRY, RESET], evidence, Level.NOTHING).items()) == standings


def sound(contenders, concerns, evidence=()):
    standings = decide(contenders, evidence, concerns)
    return [contender for contender in contenders if standings[contender] is SOUND]


def test_the_only_survivor_is_not_written_if_it_changes_more_than_the_fault_concerns():
    assert sound([RESET], Level.NOTHING) == []
    assert sound([RESET], Level.VALUES) == [RESET]


def test_behaviours_that_change_only_what_the_fault_concerns_make_a_question():
    at_once = behaviour(Effect.REORDER, Level.NOTHING)
    after = behaviour(Effect.RECOMPUTE, Level.TIMING)
    assert sound([at_once, after], Level.TIMING) == []


def test_a_smaller_edit_that_departs_more_makes_a_question():
    cut = behaviour(Effect.CUT, Level.PATHS)
    short, long = (behaviour(Effect.RECOMPUTE, Level.TIMING, size=size) for size in (1, 3))
    assert sound([cut, short], Level.TIMING) == [short]
    assert sound([cut, long], Level.TIMING) == []
    starving = behaviour(Effect.CUT, Level.PATHS, is_suspect=True)
    assert sound([starving, long], Level.TIMING) == [long]


def test_no_evidence_makes_a_suspect_behaviour_sound():
    starving = behaviour(Effect.CUT, Level.PATHS, is_suspect=True)
    assert sound([starving], Level.PATHS, [said(Weight.DECIDES, Effect.CUT)]) == []


def test_a_doubt_is_settled_by_an_edit_that_trains_alike():
    twins = Contender(frozenset({Effect.SAME, Effect.RESTART}), Level.NOTHING)
    assert sound([twins], Level.NOTHING, [said(Weight.DOUBT, Effect.RESTART)]) == [twins]
