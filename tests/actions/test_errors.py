"""Each misuse of an action gets DTrace's tag for it."""

from contextlib import closing

import pytest

from dtl.lang.diagnostics import CompileError
from dtl.session import Session

CASES = {
    "D_ACT_SPEC": ["speculate(1); raise(9)", 'speculate(1); system("true")'],
    "D_AGG_COMM": ["commit(1); @ = count()"],
    "D_AGG_REDEF": ["@ = count(); @ = sum(1)"],
    "D_AGG_SCALAR": ['@ = sum("x")', '@ = lquantize("x", 0, 9)', "@ = max(ustack())"],
    "D_AGG_SPEC": ["speculate(1); @ = count()"],
    "D_CLEAR_AGGARG": ["clear(1)"],
    "D_CLEAR_AGGBAD": ["clear(@none[1])"],
    "D_COMM_DREC": ["trace(1); commit(1)", "@ = count(); commit(1)"],
    "D_DESTRUCTIVE": ['system("true")', "stop()", "raise(1)", 'freopen("x")'],
    "D_DREC_COMM": ["commit(1); trace(1)", "commit(1); exit(0)"],
    "D_DREC_SIZE": ["tracemem(0, 1 << 30)"],
    "D_EXIT_SPEC": ["speculate(1); exit(0)"],
    "D_FREOPEN_INVALID": ['freopen(".")'],
    "D_IDENT_UNDEF": ["printa(@none)", "clear(@none)"],
    "D_LLQUANT_FACTORTYPE": ["@ = llquantize(1, pid, 0, 3, 10)"],
    "D_LLQUANT_FACTORVAL": ["@ = llquantize(1, 1, 0, 3, 10)", "@ = llquantize(1, 70000, 0, 1, 10)"],
    "D_LLQUANT_HMAGTYPE": ["@ = llquantize(1, 10, 0, pid, 10)"],
    "D_LLQUANT_HMAGVAL": ["@ = llquantize(1, 10, 3, 2, 10)", "@ = llquantize(1, 10, 0, 18, 10)"],
    "D_LLQUANT_LMAGTYPE": ["@ = llquantize(1, 10, pid, 3, 10)"],
    "D_LLQUANT_LMAGVAL": ["@ = llquantize(1, 10, -2, 3, 10)"],
    "D_LLQUANT_MATCHFACTOR": ["@ = llquantize(1, 4, 0, 3, 4); @ = llquantize(1, 2, 0, 3, 4)"],
    "D_LLQUANT_MATCHHMAG": ["@ = llquantize(1, 4, 0, 3, 4); @ = llquantize(1, 4, 0, 4, 4)"],
    "D_LLQUANT_MATCHLMAG": ["@ = llquantize(1, 4, 0, 3, 4); @ = llquantize(1, 4, 1, 3, 4)"],
    "D_LLQUANT_MATCHSTEPS": ["@ = llquantize(1, 4, 0, 3, 4); @ = llquantize(1, 4, 0, 3, 8)"],
    "D_LLQUANT_STEPTYPE": ["@ = llquantize(1, 10, 0, 3, 0)", "@ = llquantize(1, 10, 0, 3, pid)"],
    "D_LLQUANT_STEPVAL": ["@ = llquantize(1, 10, 0, 3, 3)", "@ = llquantize(1, 10, 0, 3, 40)"],
    "D_LQUANT_BASETYPE": ["@ = lquantize(1, pid, 9)"],
    "D_LQUANT_BASEVAL": ["@ = lquantize(1, -3000000000, 9)"],
    "D_LQUANT_LIMTYPE": ["@ = lquantize(1, 0, pid)"],
    "D_LQUANT_LIMVAL": ["@ = lquantize(1, 0, 3000000000)"],
    "D_LQUANT_MATCHBASE": ["@ = lquantize(1, 0, 9); @ = lquantize(1, 1, 9)"],
    "D_LQUANT_MATCHLIM": ["@ = lquantize(1, 0, 9); @ = lquantize(1, 0, 8)"],
    "D_LQUANT_MATCHSTEP": ["@ = lquantize(1, 0, 9); @ = lquantize(1, 0, 9, 3)"],
    "D_LQUANT_MISMATCH": ["@ = lquantize(1, 9, 9)"],
    "D_LQUANT_STEPLARGE": ["@ = lquantize(1, 0, 9, 10)"],
    "D_LQUANT_STEPSMALL": ["@ = lquantize(1, 0, 100000)"],
    "D_LQUANT_STEPTYPE": [
        "@ = lquantize(1, 0, 9, 0)",
        "@ = lquantize(1, 0, 9, pid)",
        '@ = lquantize(1, 0, 9, "1")',
    ],
    "D_LQUANT_STEPVAL": ["@ = lquantize(1, 0, 1000000, 70000)"],
    "D_NORMALIZE_AGGARG": ["normalize(1, 2)", "denormalize(1)"],
    "D_NORMALIZE_AGGBAD": ["normalize(@none[1], 2)", "denormalize(@none[1])"],
    "D_PRINTA_AGGARG": ["printa(1)", 'printa("%d", 1)'],
    "D_PRINTA_AGGBAD": ["printa(@none[1])"],
    "D_PRINTA_AGGKEY": ["@a = count(); @b[1] = count(); printa(@a, @b)"],
    "D_PRINTA_AGGPROTO": ['@a["x"] = count(); @b[1] = count(); printa(@a, @b)'],
    "D_PRINTA_PROTO": ['printa("%@d")'],
    "D_PRINTF_AGG_CONV": ['printf("%@d", 1)'],
    "D_PRINTF_ARG_EXTRA": ['printf("x", 1)'],
    "D_PRINTF_ARG_FMT": ["printf(execname)", "system(1)"],
    "D_PRINTF_ARG_PROTO": ['printf("%d")', '@ = count(); printa("%d", @)'],
    "D_PRINTF_ARG_TYPE": [
        'printf("%s", 1)',
        'printf("%k", 1)',
        'printf("%Y", 1)',
        'printf("%d", *curpsinfo)',
        'printf("%f", 1)',
        'printf("%d", ustack())',
        'printf("%d", trace(1))',
        '@ = count(); printa("%@s", @)',
    ],
    "D_PRINTF_DYN_PROTO": ['printf("%*d")', 'printf("%*.*d", 1)'],
    "D_PRINTF_DYN_TYPE": ['printf("%.*d", "x", 1)'],
    "D_PRINTF_FMT_EMPTY": ['printf("")'],
    "D_PRINT_SIZE": ["print((void *)8)"],
    "D_PROTO_ARG": [
        "printf(1)",
        "@ = count(); print(@)",
        "print(trace(1))",
        "copyout(1, 1, 1)",
        '@[1] = count(); @["x"] = count()',
        "@[ustack()] = count(); @[stack()] = count()",
    ],
    "D_PROTO_LEN": ["@[1] = count(); @[1, 2] = count()", "@ = count(1)", "printa()"],
    "D_SPEC_COMM": ["commit(1); speculate(1)"],
    "D_SPEC_DREC": ["trace(1); speculate(1)", "@ = count(); speculate(1)"],
    "D_SPEC_SPEC": ["speculate(1); speculate(2)"],
    "D_STACK_SIZE": ["stack(0)", "stack(pid)"],
    "D_SYNTAX": ['printf("%q", 1)'],
    "D_TRACEMEM_ADDR": ["tracemem(ustack(), 8)", 'tracemem("text", 4)'],
    "D_TRACEMEM_SIZE": ["tracemem(0, pid)", "tracemem(0, -1)"],
    "D_TRACE_DYN": ["@ = count(); trace(@)", "trace(*curpsinfo)"],
    "D_TRACE_VOID": ["trace(trace(1))"],
    "D_TRUNC_AGGARG": ["trunc(1)"],
    "D_TRUNC_AGGBAD": ["trunc(@none[1])"],
    "D_UNSUPPORTED": ["panic()", "chill(5)", "copyout(alloca(1), 0, 1)"],
    "D_USTACK_FRAMES": ["ustack(-1)", "@[ustack(pid)] = count()"],
    "D_USTACK_STRSIZE": ["jstack(1, pid)"],
}


def check(body):
    with closing(Session(f"BEGIN {{ {body}; }}")) as session:
        return session.check()


@pytest.mark.parametrize(("tag", "body"), [(t, b) for t, bodies in CASES.items() for b in bodies])
def test_the_tag(tag, body):
    with pytest.raises(CompileError) as caught:
        check(body)
    assert caught.value.diagnostics[0].tag == tag


def test_a_branch_has_its_own_order_of_commits():
    assert check("if (pid) { commit(1); } else { trace(1); discard(1); } trace(2)")


def test_a_misspelt_aggregation_is_suggested():
    with pytest.raises(CompileError, match="did you mean @bytes"):
        check("@bytes = sum(1); printa(@bytez)")
