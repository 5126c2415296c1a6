"""The numbers of the DWARF tags and attributes that naming frames needs."""

CLASS, STRUCTURE, UNION, NAMESPACE = 0x02, 0x13, 0x17, 0x39
INLINED_SUBROUTINE, SUBPROGRAM = 0x1D, 0x2E
CALL_SITE, GNU_CALL_SITE = 0x48, 0x4109

NAME, STMT_LIST, LOW_PC, HIGH_PC, LANGUAGE, COMP_DIR = 0x03, 0x10, 0x11, 0x12, 0x13, 0x1B
ABSTRACT_ORIGIN, SPECIFICATION, RANGES, CALL_FILE, CALL_LINE = 0x31, 0x47, 0x55, 0x58, 0x59
LINKAGE_NAME, MIPS_LINKAGE_NAME = 0x6E, 0x2007
STR_OFFSETS_BASE, ADDR_BASE, RNGLISTS_BASE, GNU_ADDR_BASE = 0x72, 0x73, 0x74, 0x2133
CALL_RETURN_PC, CALL_ORIGIN, CALL_PC = 0x7D, 0x7F, 0x81
TAIL_CALL = frozenset((0x82, 0x2115))
ALL_TAIL_CALLS_LISTED = frozenset((0x7A, 0x7B, 0x7C, 0x2116, 0x2117))

RANGE_ENTRIES = {1: "x", 2: "xx", 3: "xn", 4: "nn", 5: "a", 6: "aa", 7: "an"}
"""The operands of each kind of range list entry: an address, its index, or a number."""
RANGE_OFFSET_PAIR = 4

WITHOUT_NAMESPACES = frozenset((0x01, 0x02, 0x0C, 0x16, 0x1D, 0x2C))  # versions of C, and Go
