/*
 * The unit that finds a rule which is not cached, a little in each step of the walk. The module's
 * tree has either the rule itself, or the number of a region's tree, or the way to the module's own
 * call-frame information.
 */
#include "frame_instructions.h"

/* In one walk: a few milliseconds. What it has found by then is cached for the next. */
#define MOST_SEEK_STEPS (1 << 16)

DTL_IMPORT(dtl_search_tree, struct dtl_firing *f);
DTL_IMPORT(dtl_search_index, struct dtl_firing *f);
DTL_IMPORT(dtl_may_be_sigreturn, struct dtl_firing *f);

/* The value of the page's last row that starts at or before the word; -1 if there is no page. */
DTL_INLINE u64 tree_row(struct look_up *l, u64 page)
{
	union table_page *rows = table_page(l->word, l->tree, page);
	u64 row = 0, offset = (u32)l->word;

	if (!rows)
		return -1;
	/*
	 * With no branch in it, the search is one path for the verifier. A mask made of the sign would
	 * not do: newer kernels follow 0 and -1 apart.
	 */
#pragma unroll
	for (u64 step = PAGE_ROWS / 2; step; step /= 2) {
		u64 beyond = rows->starts[row + step] - offset - 1;

		DTL_OPAQUE(beyond);
		beyond >>= 63;
		DTL_OPAQUE(beyond);
		beyond *= step;
		DTL_OPAQUE(beyond); /* else the sum becomes an OR, whose bounds Linux 6.1 loses */
		row += beyond;
	}
	return rows->values[row];
}

DTL_FUNCTION(dtl_search_tree, struct dtl_firing *f)
{
	union table_page *page;
	struct look_up *l;
	u64 found = 0;

	if (!f)
		return 0;
	l = &walk_of(f)->look_up;
#pragma nounroll
	for (int level = 0; level < TABLE_LEVELS; level++) {
		found = tree_row(l, found);
		if (found == (u64)-1 && l->tree != TREE_WHOLE)
			return SEEK_FAILED;
		if (found == (u64)-1) {
			l->tree = TREE_PROVISIONAL;
			return SEEK_IN_TREE;
		}
	}
	if (!(page = table_page(l->word, l->tree, 1 + found / PAGE_RULES)))
		return SEEK_FAILED;
	l->rule = page->rules[found % PAGE_RULES];
	if (l->tree >= FIRST_REGION)
		return SEEK_FOUND;
	l->marked = l->rule;
	if (l->rule.kind == KIND_REGION) {
		l->tree = (u16)l->rule.offset;
		return SEEK_IN_TREE;
	}
	if (l->rule.kind != KIND_DESCRIBED)
		return SEEK_FOUND;
	l->address = (s64)(u32)l->word + l->rule.offset;
	l->low = 0;
	l->high = (u32)l->rule.ra;
	l->to_position = l->rule.fp;
	return SEEK_IN_INDEX;
}

/* Halves the rows of .eh_frame_hdr among which is the last that starts at or before the address. */
DTL_FUNCTION(dtl_search_index, struct dtl_firing *f)
{
	union table_page *page;
	struct index_row *row;
	struct look_up *l;
	u64 middle, within;

	if (!f)
		return 0;
	l = &walk_of(f)->look_up;
	middle = (l->low + l->high) / 2;
	page = table_page(l->word, TREE_INDEX, (u16)(middle / PAGE_INDEX_ROWS));
	within = middle % PAGE_INDEX_ROWS;
	DTL_OPAQUE(within);
	if (!page || within >= PAGE_INDEX_ROWS)
		return SEEK_FAILED;
	row = &page->index[within];
	if (row->start <= l->address) {
		l->start = row->start;
		l->entry = row->entry;
		l->low = middle + 1;
	} else {
		l->high = middle;
	}
	if (l->low < l->high)
		return SEEK_IN_INDEX;
	if (l->low || l->tree == TREE_PROVISIONAL)
		return l->low ? SEEK_ENTRY : SEEK_FAILED;
	l->rule = (union rule){ .kind = KIND_GUESS };
	return SEEK_FOUND;
}

/*
 * Until a module's code has been searched, its entries cannot be trusted at the system call that a
 * signal handler returns to. The frame can be before that code, within it, or just after it.
 */
DTL_FUNCTION(dtl_may_be_sigreturn, struct dtl_firing *f)
{
	u8 code[16];

	if (!f || DTL_READ_USER(code, sizeof(code), walk_of(f)->regs[REG_PC] - SIGRETURN_BYTES))
		return 1;
	u64 before = *(u64 *)code, after = *(u64 *)(code + 8);

#ifdef DTL_AARCH64
	return before == SIGRETURN || (before >> 32 | after << 32) == SIGRETURN || after == SIGRETURN;
#else
	u64 mask = (1ull << 8 * SIGRETURN_BYTES) - 1;

	/* The first instruction has one byte before those that are sought, or three. */
	return (before & mask) == SIGRETURN || before >> 16 == SIGRETURN ||
	       ((before >> 56 | after << 8) & mask) == SIGRETURN || (after >> 8 & mask) == SIGRETURN;
#endif
}

DTL_INLINE u64 next_stage(struct dtl_firing *f, struct look_up *l)
{
	u64 stage;

	switch (l->stage) {
	case SEEK_IN_TREE:
		return dtl_search_tree(f);
	case SEEK_IN_INDEX:
		return dtl_search_index(f);
	case SEEK_ENTRY:
		if ((stage = dtl_read_entry(f)) == SEEK_INSTRUCTION)
			stage = dtl_read_common_entry(f);
		if (stage == SEEK_INSTRUCTION && l->tree == TREE_PROVISIONAL && dtl_may_be_sigreturn(f))
			return SEEK_FAILED;
		return stage;
	case SEEK_INSTRUCTION:
		if (l->at == l->end)
			return end_instructions(l);
		if (dtl_fetch_instruction(f) == SEEK_FAILED)
			return SEEK_FAILED;
		if (has_expression(l->opcode))
			dtl_read_expression(f);
		stage = dtl_run_instruction(f);
		return stage == SEEK_COLUMN ? dtl_set_column(f) : stage;
	default:
		return dtl_make_rule(f);
	}
}

/* One step. Gives the stage that the walk is in after it. */
DTL_FUNCTION(dtl_look_up, struct dtl_firing *f)
{
	struct cached_rule *entry;
	struct look_up *l;

	if (!f)
		return 0;
	l = &walk_of(f)->look_up;
	l->stage = ++l->steps > MOST_SEEK_STEPS && l->stage != SEEK_IN_TREE ? SEEK_FAILED
									     : next_stage(f, l);
	if (l->stage == SEEK_FAILED && l->tree != TREE_WHOLE) {
		u64 key = page_key(l->word, l->tree, 0);

		WALK_TOTALS->wanted[key * MIX >> 32 & (WANTED_SLOTS - 1)] = key;
	}
	if (l->stage != SEEK_FOUND)
		return l->stage == SEEK_FAILED ? STAGE_FRAME : STAGE_LOOK_UP;
	l->rule.flags |= l->marked.flags;
	l->rule.runtime = l->marked.runtime;
	l->rule.part = l->marked.part;
	entry = cache_entry(l->word);
	entry->rule = l->rule;
	entry->check = check_of(l->word, &l->rule);
	return STAGE_FRAME;
}
