"""Linux 6.1 searches a function depth first, and allows only a jump to close a loop.

LLVM is free to enter a loop in its middle, so that an ordinary instruction closes it. Newer
kernels accept that, and would hide the fault.
"""

from dtl.kernel.bytecode import CALL, EXIT, JUMP, MOVE_CONSTANT, Class, Instruction, decode, encode
from tests.support.stack_depths import fixed_functions

JUMP_IF_EQUAL = 0x15


def is_jump(instruction):
    return instruction.kind in (Class.JUMP, Class.JUMP_32) and instruction.opcode != CALL


def closes_a_loop_without_a_jump(code):
    instructions = decode(code)

    def successors(at):
        each = instructions[at]
        falls = [at + 1] if each.opcode not in (EXIT, JUMP) else []
        jumps = [at + 1 + each.offset] if is_jump(each) and each.opcode != EXIT else []
        return iter(falls + jumps)

    path, seen = {0: successors(0)}, {0}
    while path:
        at = next(reversed(path))
        following = next(path[at], None)
        if following is None:
            path.popitem()
        elif following in path and not is_jump(instructions[at]):
            return True
        elif following not in seen:
            seen.add(following)
            path[following] = successors(following)
    return False


def test_the_check_tells_the_two_shapes_apart():
    work, leave = Instruction(MOVE_CONSTANT), Instruction(EXIT)
    loop = (work, work, Instruction(JUMP_IF_EQUAL, offset=-3), leave)

    assert not closes_a_loop_without_a_jump(encode(*loop))
    assert closes_a_loop_without_a_jump(encode(Instruction(JUMP, offset=1), *loop))


def test_every_loop_of_the_fixed_code_is_closed_by_a_jump():
    functions = fixed_functions().values()

    assert [each.name for each in functions if closes_a_loop_without_a_jump(each.code)] == []
