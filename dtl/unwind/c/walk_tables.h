/*
 * From a word to its rule: the cache, and the layout of a module's table, which look_up.h searches.
 *
 * A table is pages in one hash map, laid out by dtl/unwind/pages.py. They form several trees, and
 * copies of two sections. A root goes in after all that it leads to, and no page ever changes, so
 * a rule that is cached stays right.
 */
#ifndef DTL_WALK_TABLES_H
#define DTL_WALK_TABLES_H

#include "walk_state.h"

#define PAGE_ROWS 512
#define PAGE_RULES 128
#define PAGE_INDEX_ROWS 384
#define TABLE_PAGE_BYTES 3072
#define TABLE_LEVELS 3
#define TREE_PAGES (1 << 16)

/* Each page of .eh_frame repeats the start of the next, so no head or instruction is split. */
#define FRAMES_OVERLAP 64
#define FRAMES_STRIDE (TABLE_PAGE_BYTES - FRAMES_OVERLAP)

enum {
	TREE_WHOLE,
	TREE_PROVISIONAL, /* until then: it knows of nothing but .eh_frame */
	TREE_INDEX, /* the rows of .eh_frame_hdr */
	TREE_FRAMES, /* .eh_frame */
	FIRST_REGION,
};

struct index_row {
	s32 start, entry;
};

union table_page {
	struct {
		u32 starts[PAGE_ROWS];
		u16 values[PAGE_ROWS]; /* a page of the next level; in the last level, a rule */
	};
	union rule rules[PAGE_RULES]; /* these pages come first, after the root */
	struct index_row index[PAGE_INDEX_ROWS];
	u8 bytes[TABLE_PAGE_BYTES];
};

/* Every CPU writes these without a lock. A torn entry fails its check, and so is a miss. */
#define CACHE_BITS 15
#define PLAIN_CACHE_BITS 14

struct rule_cache {
	struct cached_rule {
		u64 check;
		union rule rule;
	} any[1 << CACHE_BITS];
	struct cached_plain_rule {
		u64 check, rule;
	} plain[1 << PLAIN_CACHE_BITS];
};

#define RULE_CACHE ((struct rule_cache *)DTL_DATA(rule_cache))

DTL_IMPORT(dtl_look_up, struct dtl_firing *f);

/* By other bits than the plain cache, so that two words seldom collide in both. */
DTL_INLINE struct cached_rule *cache_entry(u64 word)
{
	return &RULE_CACHE->any[word * MIX << PLAIN_CACHE_BITS >> (64 - CACHE_BITS)];
}

DTL_INLINE struct cached_plain_rule *plain_cache_entry(u64 word)
{
	return &RULE_CACHE->plain[word * MIX >> (64 - PLAIN_CACHE_BITS)];
}

DTL_INLINE u64 check_of(u64 word, union rule *rule)
{
	return word + ((rule->words[0] * MIX + rule->words[1]) * MIX + rule->words[2]) * MIX;
}

DTL_INLINE u64 page_key(u64 word, u64 tree, u64 page)
{
	return (word & -MODULE_SPAN) + tree * TREE_PAGES + page;
}

DTL_INLINE union table_page *table_page(u64 word, u64 tree, u64 page)
{
	u64 key = page_key(word, tree, page);

	return bpf_map_lookup_elem(DTL_MAP(unwind_tables), &key);
}

DTL_INLINE void begin_look_up(struct look_up *l, u64 word)
{
	l->word = word;
	l->tree = TREE_WHOLE;
	l->stage = SEEK_IN_TREE;
}

#endif
