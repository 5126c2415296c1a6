"""Each rule of the language rejects what breaks it, under DTrace's tag, and nothing else."""

import pytest

from tests.lang.support import c_text, errors

PRELUDE = """
struct point { int x, y; unsigned flag:1; }; struct opaque; enum colour { RED };
struct size { int width, height; };
translator struct size <struct point p> { width = p.x; };
int i, array[4], table[int, string]; string s; struct point point, *pointer; void *any;
struct opaque *hidden; int (*function)(void); inline int ten = 10;
"""

IN_A_CLAUSE = {
    "D_ADDROF_BITFIELD": ["&point.flag"],
    "D_ADDROF_LVAL": ["&(i + 1)"],
    "D_ADDROF_VAR": ["&i", '&table[1, ""]', "&pid"],
    "D_AGG_FUNC": ["@a = 1", "@a = strlen(s)"],
    "D_AGG_MDIM": ["@a[1][2] = count()"],
    "D_AGG_NULL": ["@a", "@a[1]"],
    "D_ALLOCA_INCOMPAT": ["p = alloca(1); p = any", "p = i ? alloca(1) : any"],
    "D_ALLOCA_SIZE": ["alloca(4097)", "copyin(0, -1)"],
    "D_ARGS_IDX": ["args[0]"],
    "D_ARR_BADREF": ["array[1, 2]"],
    "D_ARR_BOUNDS": ["array[4]", "array[-1] = 0"],
    "D_ARR_LOCAL": ["this->a[1] = 1"],
    "D_CAST_INVAL": ["(int)point", "(struct point)1", "(int)s", "(char)trace(1)"],
    "D_CG_DYN": ["xlate<struct size>(point)"],
    "D_CG_EXPR": ["count()"],
    "D_CHR_NL": ["i = 'a\n"],
    "D_CHR_NULL": ["''"],
    "D_CHR_OFLOW": ["'123456789'"],
    "D_DEREF_FUNC": ["*function"],
    "D_DEREF_NONPTR": ["*i", "i[0]"],
    "D_DEREF_VOID": ["*any"],
    "D_DIV_ZERO": ["i / 0", "i %= 2 - 2"],
    "D_FUNC_IDENT": ["(i + 1)(2)"],
    "D_FUNC_IDKIND": ["i()", "pid()"],
    "D_FUNC_UNDEF": ["nothing()", "@a = nothing()"],
    "D_IDENT_BADREF": ["table", "table = 1", "strlen", "args"],
    "D_IDENT_UNDEF": ["unknown", "fresh = fresh + 1"],
    "D_INT_DIGIT": ["018"],
    "D_INT_OFLOW": ["0x10000000000000000", "9223372036854775808", "9" * 5000],
    "D_KEY_TYPE": ["fresh[trace(1)] = 1", "@a[@b] = count()"],
    "D_MACRO_UNDEF": ["$1", "$$1", "$nothing", "$target", "i && $target"],
    "D_OFFSETOF_BITFIELD": ["offsetof(struct point, flag)"],
    "D_OFFSETOF_TYPE": ["offsetof(int, x)", "offsetof(struct opaque, x)"],
    "D_OP_ACT": ["i = i ? trace(1) : trace(2)", "fresh = trace(1)", "i = (exit(0), 1)"],
    "D_OP_ARITH": ["-s", "s * 2", "i /= pointer"],
    "D_OP_ARRFUN": ["array = array"],
    "D_OP_DYN": ["fresh = xlate<struct size *>(point)", "i = @a = count()"],
    "D_OP_INCOMPAT": ["i = s", "s + s", "s == 1", "pointer = array", "i ? s : 1", "point == point"],
    "D_OP_INCOMPLETE": ["hidden->x"],
    "D_OP_INT": ["~s", "pointer & 1", "s << 1", "s |= 1"],
    "D_OP_LVAL": ["1 = 2", "(i + 1)++", "RED = 1", "((int)i)++", "$pid++"],
    "D_OP_PTR": ["point->x"],
    "D_OP_SCALAR": ["!s", "s && 1", "point ? 1 : 2", "s++", "if (s) i++"],
    "D_OP_SOU": ["pointer.x", "any->x"],
    "D_OP_VFPTR": ["any + 1", "function++"],
    "D_OP_WRITE": ["pid = 1", "s[0] = 1", "curthread->pid = 1", "*(userland int *)i = 1"],
    "D_PROTO_ARG": ["strlen(1)", "table[1, 2]", "args[i]", "bcopy(any, any, 1)"],
    "D_PROTO_LEN": ["strlen()", 'substr("", 1, 2, 3)', "table[1]", "@a = sum(); printa(@a)"],
    "D_REGS_IDX": ["uregs[99]"],
    "D_SIZEOF_BITFIELD": ["sizeof(point.flag)"],
    "D_SIZEOF_TYPE": ["sizeof(void)", "sizeof(struct opaque)"],
    "D_STRINGOF_TYPE": ["stringof(point)"],
    "D_STR_NL": ['s = "a\n'],
    "D_SYM_NOTYPES": ["`jiffies"],
    "D_SYNTAX": ["int j", "i = 1.5", "i i", "(i", "while (i) i--", "(nothing_t *)0"],
    "D_TYPE_MEMBER": ["point.z"],
    "D_UNKNOWN": ["offsetof(struct point, z)", "(long short)1"],
    "D_VAR_UNDEF": ["self->fresh", "fresh += 1", "fresh[1]"],
    "D_XLATE_NOCONV": ["xlate<struct size>(point).height"],
    "D_XLATE_NONE": ["xlate<struct size>(1)"],
}

AT_THE_TOP = {
    "D_DECL_ARRBIG": ["int a[1 << 30];", "self char a[70000];"],
    "D_DECL_ARRNULL": ["int a[];"],
    "D_DECL_ARRSUB": ["int a[0];", "int a[i];"],
    "D_DECL_BADCLASS": ["static int a;", "inline self int a = 1;"],
    "D_DECL_BFCONST": ["struct a { int b:0; };", "struct a { int b:i; };"],
    "D_DECL_BFSIZE": ["struct a { char b:9; };"],
    "D_DECL_BFTYPE": ["struct a { int *b:1; };"],
    "D_DECL_CHARATTR": ["long char a;"],
    "D_DECL_CLASS": ["self this int a;"],
    "D_DECL_COMBO": ["char int a;", "struct a { int b; } struct c { int d; };"],
    "D_DECL_DYNOBJ": ["int a[2][int];", "struct a { int b[int]; };"],
    "D_DECL_ENCONST": ["enum { A = i };"],
    "D_DECL_ENOFLOW": ["enum { A = 0x7fffffff, B };"],
    "D_DECL_IDRED": [
        "char i;",
        "int pid;",
        "enum { RED };",
        "inline int ten = 1;",
        "typedef int i;",
    ],
    "D_DECL_INCOMPLETE": ["struct opaque a;", "struct a { struct a b; };", "enum none a;"],
    "D_DECL_LOCASSC": ["this int a[int];"],
    "D_DECL_LONGINT": ["long struct point a;"],
    "D_DECL_PARMCLASS": ["extern int a(static int);"],
    "D_DECL_PROTO_FORM": ["inline int a[int b, int b] = 1;"],
    "D_DECL_PROTO_NAME": ["extern int a(void b);"],
    "D_DECL_PROTO_TYPE": ["int a[void];"],
    "D_DECL_PROTO_VARARGS": ["int a[int, ...];"],
    "D_DECL_PROTO_VOID": ["extern int a(int, void);"],
    "D_DECL_SCOPE": ["int a`b;"],
    "D_DECL_SIGNINT": ["unsigned float a;"],
    "D_DECL_TYPERED": ["struct point { int a; };", "enum colour { A };"],
    "D_DECL_USELESS": ["int;"],
    "D_DECL_VOIDATTR": ["short void *a;"],
    "D_DECL_VOIDOBJ": ["void a;", "struct a { int b(); };"],
    "D_ARGS_NONE": ["inline int a = args[0];"],
    "D_IDENT_UNDEF": ["inline int a = a + 1;"],
    "D_MACRO_UNDEF": ["pid$target:::entry {}"],
    "D_OP_INCOMPAT": ['inline int a = "";'],
    "D_PDESC_INVAL": ["a:b:c:d:e {}"],
    "D_PDESC_ZERO": ["NEVER {}"],
    "D_PRAGCTL_INVAL": ["#define A 1"],
    "D_PRAGERR": ["#error no"],
    "D_PRAGMA_DEPEND": ["#pragma D depends_on provider fbt"],
    "D_PRAGMA_INVAL": ["#pragma D nothing"],
    "D_PRAGMA_MALFORM": ["#pragma D option", "#pragma D option a b", "#line x"],
    "D_PRAGMA_OPTSET": ["#pragma D option nothing", "#pragma D option aggrate=soon"],
    "D_PRAGMA_SCOPE": ['#pragma D binding "1.0" pid'],
    "D_PRAGMA_UNUSED": ['#pragma D binding "1.0" nothing'],
    "D_PRED_SCALAR": ["BEGIN /s/ {}"],
    "D_SYNTAX": ["BEGIN", "BEGIN /1/", "BEGIN {", "int a = 1;", "nothing_t a;", "/* open", "}"],
    "D_UNKNOWN": ["struct a { int b, b; };", "enum { A, A };"],
    "D_XLATE_INCOMPAT": ['translator struct size <int n> { width = ""; };'],
    "D_XLATE_MEMB": ["translator struct size <int n> { depth = n; };"],
    "D_XLATE_REDECL": ["translator struct size <struct point q> { };"],
    "D_XLATE_SOU": ["translator int <int n> { };"],
}

WRONG = [(tag, f"BEGIN {{ {text}; }}") for tag, texts in IN_A_CLAUSE.items() for text in texts]
WRONG += [(tag, text) for tag, texts in AT_THE_TOP.items() for text in texts]

RIGHT = [
    "BEGIN /i / 2 == 4 / 2/ /* why */ { i = i / 2 }",
    "BEGIN /!seen/ { seen = 1; }",
    "BEGIN { later = 1; } long later;",
    "BEGIN{}END{};",
    "int i; self i; this int i;",
    "typedef struct { int a; } pair; pair one, *many[3]; BEGIN { (pair *)0; sizeof(pair); }",
    "typedef int number; int by[number]; BEGIN { number = (number)-1; by[number] = number * 2; }",
    "BEGIN { start_t = 2; i = (start_t) - 1 + (start_t) * 2; }",
    "gfp_t flags; int by[gfp_t]; BEGIN { flags = (gfp_t)i + sizeof(gfp_t); (gfp_t *)0; }",
    "struct list *early; struct list { int mine; }; BEGIN { early->mine; }",
    "extern int a[], b[int], *(*c)(int, ...), index(); extern void d; extern e;",
    "struct k { int self_, b; }; BEGIN { ((struct k *)0)->b; curthread->real_parent->pid; }",
    "BEGIN { root = 1; EPERM = root; counter = ENOENT; trace(curpsinfo->pr_fname); }",
    "inline int OFF = 0; BEGIN /OFF && pid == $target/ { OFF ? @a[1] = sum(1) : 1; @a = max(1); }",
    "BEGIN { i ? trace(1) : i ? exit(0) : 1; if (i) i++; else if (!i) { trace(2) } else ; }",
    "BEGIN {\n\t#pragma D option quiet /* why */\n#pragma ident x\n#pragma other\n}",
    '#pragma D binding "1.0" ten\n#pragma D attributes Stable/Stable/Common ten',
]


@pytest.mark.parametrize(("tag", "text"), WRONG, ids=lambda text: text[:50])
def test_wrong(tag, text):
    assert [found.tag for found in errors(PRELUDE + text)] == [tag]


@pytest.mark.parametrize("text", RIGHT)
def test_right(text):
    assert "dtl_dispatch" in c_text(PRELUDE + text)
