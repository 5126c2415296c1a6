"""The walker that finishes deferred walks, on snapshots written out here."""

from dtl.abi.headers import header
from dtl.unwind import rules, words
from dtl.unwind.ends import End
from dtl.unwind.rules import AARCH64, X86_64, Kind, Rule, Where
from dtl.unwind.runtime import PART_INTERPRETER
from dtl.unwind.walker import finish

LEAF, MIDDLE, TRAMPOLINE, START = (5 << 32 | offset for offset in (0x100, 0x200, 0x300, 0x400))
MACHINE, ALL = (header("ustack.h")[f"WALK_{name}_FRAMES"] for name in ("MACHINE", "ALL"))
RA = (Where.AT_CFA, -8)
BY_FP = Rule(Kind.FRAME, 6, 16, RA, (Where.AT_CFA, -16))


def walk(table, known, stack, registers=X86_64, limit=100, drained=(), purpose=MACHINE):
    """`table` has the rule of each 256 bytes. The walk starts in LEAF."""
    values = known | {64 + address // 8: value for address, value in stack.items()}
    snapshot = [position << words.PLACE_BITS | value for position, value in values.items()]
    table = table | {START: rules.OUTERMOST}
    stored = [LEAF | words.EXACT, *drained, purpose, *snapshot]
    return finish(stored, limit, End.DEFERRED, registers, lambda word: table[word & ~0xFF])


def test_a_frame_pointer_that_a_callee_saved_is_recovered():
    table = {LEAF: Rule(Kind.FRAME, 7, 24, RA, (Where.AT_CFA, -16)), MIDDLE: BY_FP}
    stack = {8: 96, 16: MIDDLE + 5, 104: START + 9}

    assert walk(table, {7: 0}, stack) == ([LEAF | words.EXACT, MIDDLE + 5, START + 9], End.COMPLETE)
    assert walk(table, {7: 0}, stack, limit=2)[1] is End.FRAME_LIMIT


def test_a_call_at_a_functions_end_returns_to_the_next_function():
    table = {LEAF: Rule(Kind.FRAME, 7, 8, RA), MIDDLE: Rule(Kind.FRAME, 7, 8, RA)}

    assert walk(table, {7: 0}, {0: MIDDLE + 0x100, 8: START + 1})[1] is End.COMPLETE


def test_a_signal_frame_gives_back_the_link_register_of_an_interrupted_leaf():
    in_link = Rule(Kind.FRAME, 31, 0, (Where.IN_REGISTER, 30))
    table = {LEAF: in_link, MIDDLE: in_link, TRAMPOLINE: rules.SIGNAL}
    context = {312 + 8 * 30: START + 4, 312 + 8 * 31: 5000, 312 + 8 * 32: MIDDLE}
    frames, end = walk(table, {31: 0, 30: TRAMPOLINE + 4}, context, AARCH64)

    assert frames[1:] == [TRAMPOLINE + 4 | words.EXACT, MIDDLE | words.EXACT, START + 4]
    assert end is End.COMPLETE


def test_a_signal_after_a_call_through_a_bad_pointer_leads_to_the_caller():
    table = {LEAF: Rule(Kind.FRAME, 7, 8, RA), TRAMPOLINE: rules.SIGNAL}
    stack = {0: TRAMPOLINE + 1, 8 + X86_64.saved_context[7]: 5000, 5000: START + 1}

    assert walk(table, {7: 0}, stack)[0][2:] == [START + 1 | words.GUESSED]


def test_a_frame_found_by_the_frame_pointer_is_marked():
    table = {LEAF: rules.GUESS}

    assert walk(table, {7: 0, 6: 32}, {40: START + 1})[0][1] == START + 1 | words.GUESSED
    assert walk(table, {7: 0}, {40: START + 1})[1] is End.NO_FRAME_POINTER


def test_a_cycle_ends_the_walk():
    stack = {0: 16, 8: LEAF + 1, 16: 0, 24: LEAF + 1}

    assert walk({LEAF: BY_FP}, {7: 0, 6: 0}, stack)[1] is End.CYCLE


def test_a_stack_address_is_no_frame_and_the_snapshot_has_an_end():
    table = {LEAF: Rule(Kind.FRAME, 7, 16, RA)}

    assert walk(table, {7: 0}, {8: 64}) == ([LEAF | words.EXACT], End.NOT_CODE)
    assert walk(table, {7: 0}, {0: 64})[1] is End.NO_TABLE


def test_drained_frames_replace_the_interpreters_only_if_their_places_are_certain():
    plain = Rule(Kind.FRAME, 7, 8, RA)
    table = {LEAF: plain, MIDDLE: plain._replace(runtime=2, part=PART_INTERPRETER)}
    stack = {0: MIDDLE + 1, 8: MIDDLE + 2, 16: START + 1}
    (tag,), boundary = words.gap(2), words.BOUNDARY | words.gap(2)[0]

    def between(*drained, purpose=ALL):
        return walk(table, {7: 0}, stack, drained=drained, purpose=purpose)[0][1:-1]

    inner, outer = (tag | 1 << 56 | 11, 0), (tag | 13,)
    assert between(*inner, *inner, boundary, *outer, boundary) == [inner, inner, outer]
    assert between(*inner, boundary) == between() == [(tag,), MIDDLE + 1, (tag,), MIDDLE + 2]
    assert between(purpose=MACHINE) == [MIDDLE + 1, MIDDLE + 2]


def test_a_frame_that_only_a_hook_can_leave_ends_the_walk():
    table = {LEAF: Rule(Kind.FRAME, 7, 8, RA, flags=rules.NEEDS_HOOK, runtime=1, part=2)}

    assert walk(table, {7: 0}, {0: START + 1}) == ([LEAF | words.EXACT], End.NO_TABLE)


def test_the_wrapper_of_an_interpreter_is_crossed_with_or_without_a_frame_pointer():
    table = {LEAF: Rule(Kind.FRAME, 7, 8, RA, flags=rules.WRAPPED), TRAMPOLINE: rules.GUESS}
    table[MIDDLE] = BY_FP
    stack = {0: TRAMPOLINE + 6, 16: MIDDLE + 1, 104: START + 1}
    whole = [LEAF | words.EXACT, TRAMPOLINE + 6, MIDDLE + 1, START + 1]

    assert walk(table, {7: 0, 6: 96}, stack) == (whole, End.COMPLETE)
    assert walk(table, {7: 0, 6: 8}, stack | {8: 96}) == (whole, End.COMPLETE)
    assert walk(table, {7: 0, 6: 96}, stack, purpose=ALL)[0] == [whole[0], *whole[2:]]
