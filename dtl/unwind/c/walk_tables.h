/*
 * From a word to its rule. A module's table is a tree of pages in one hash map, laid out by
 * dtl/unwind/tables.py. Its root goes in last, and nothing in it ever changes, so a rule that
 * is cached stays right.
 */
#ifndef DTL_WALK_TABLES_H
#define DTL_WALK_TABLES_H

#include "walk_state.h"

#define PAGE_ROWS 512
#define PAGE_RULES 128
#define TABLE_LEVELS 3

union table_page {
	struct {
		u32 starts[PAGE_ROWS];
		u16 values[PAGE_ROWS]; /* a page of the next level; in the last level, a rule */
	};
	union rule rules[PAGE_RULES]; /* these pages come first, after the root */
};

/* Every CPU writes these without a lock. A torn entry fails its check, and so is a miss. */
#define CACHE_BITS 12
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

DTL_IMPORT(dtl_remember_plain_rule, struct dtl_firing *f, u64 word);
DTL_IMPORT(dtl_find_rule, struct dtl_firing *f, u64 word);

DTL_INLINE struct cached_rule *cache_entry(u64 word)
{
	return &RULE_CACHE->any[word * MIX >> (64 - CACHE_BITS)];
}

DTL_INLINE struct cached_plain_rule *plain_cache_entry(u64 word)
{
	return &RULE_CACHE->plain[word * MIX >> (64 - PLAIN_CACHE_BITS)];
}

DTL_INLINE u64 check_of(u64 word, union rule *rule)
{
	return word + ((rule->words[0] * MIX + rule->words[1]) * MIX + rule->words[2]) * MIX;
}

/* Sets the rule, which is right only if the result is true. */
DTL_INLINE int recall_rule(union rule *rule, u64 word)
{
	struct cached_rule *entry = cache_entry(word);

	rule->words[0] = DTL_SHARED(entry->rule.words[0]);
	rule->words[1] = DTL_SHARED(entry->rule.words[1]);
	rule->words[2] = DTL_SHARED(entry->rule.words[2]);
	return DTL_SHARED(entry->check) == check_of(word, rule);
}

/* The word's plain_rule, or 0. */
DTL_INLINE u64 recall_plain_rule(u64 word)
{
	struct cached_plain_rule *entry = plain_cache_entry(word);
	u64 rule = DTL_SHARED(entry->rule);

	return DTL_SHARED(entry->check) == word + rule * MIX ? rule : 0;
}

/* Caches w->rule for the fast path, if it is of the usual shape. */
DTL_FUNCTION(dtl_remember_plain_rule, struct dtl_firing *f, u64 word)
{
	struct cached_plain_rule *entry = plain_cache_entry(word);
	u64 offset, below, fp_at, spare_at;
	union plain_rule plain;
	union rule *rule;

	if (!f)
		return 0;
	rule = &walk_of(f)->rule;
	offset = rule->offset;
	below = SAVED_BEHIND - rule->ra;
	fp_at = rule->fp_where ? below + rule->fp : 0;
	spare_at = rule->spare_where ? below + rule->spare : 0;
	if (rule->flags || rule->runtime || (rule->base != REG_SP && rule->base != REG_FP) ||
	    rule->ra_where != WHERE_AT_CFA || (rule->fp_where | rule->spare_where) > WHERE_AT_CFA ||
	    !offset || offset % 8 || offset >> 16 || below >> 16 || fp_at > SAVED_BYTES - 8 ||
	    spare_at > SAVED_BYTES - 8 || recall_plain_rule(word))
		return 0;
	plain.offset = offset + (rule->base == REG_FP ? FROM_FP : 0);
	plain.below = below;
	plain.fp_at = fp_at;
	plain.spare_at = spare_at;
	plain.fp_to = 8 * (rule->fp_where ? REG_FP : REG_UNUSED);
	plain.spare_to = 8 * (rule->spare_where ? REG_SPARE : REG_UNUSED);
	entry->rule = plain.word;
	entry->check = word + plain.word * MIX;
	return 0;
}

DTL_INLINE union table_page *table_page(u64 module, u64 page)
{
	u64 key = module << WORD_MODULE_SHIFT | page;

	return bpf_map_lookup_elem(DTL_MAP(unwind_tables), &key);
}

/* The value of the page's last row that starts at or before the offset; -1 if there is no page. */
DTL_INLINE u64 table_row(u64 module, u64 page, u64 offset)
{
	union table_page *rows = table_page(module, page);
	u64 row = 0;

	if (!rows)
		return -1;
	/* With no branch in it, the search is one path for the verifier. */
#pragma unroll
	for (u64 step = PAGE_ROWS / 2; step; step /= 2) {
		s64 beyond = rows->starts[row + step] - offset - 1;

		DTL_OPAQUE(beyond);
		beyond >>= 63;
		DTL_OPAQUE(beyond);
		beyond &= step;
		DTL_OPAQUE(beyond); /* else the sum becomes an OR, whose bounds Linux 6.1 loses */
		row += beyond;
	}
	return rows->values[row];
}

/* Sets w->rule. False if the module's table has not been loaded. */
DTL_FUNCTION(dtl_find_rule, struct dtl_firing *f, u64 word)
{
	u64 module = word >> WORD_MODULE_SHIFT, found = 0;
	struct cached_rule *entry;
	union table_page *page;
	union rule *rule;

	if (!f)
		return 0;
	rule = &walk_of(f)->rule;
	if (recall_rule(rule, word))
		return 1;
#pragma nounroll
	for (int level = 0; level < TABLE_LEVELS; level++) {
		found = table_row(module, found, (u32)word);
		if (found == (u64)-1)
			return 0;
	}
	page = table_page(module, 1 + found / PAGE_RULES);
	if (!page)
		return 0;
	*rule = page->rules[found % PAGE_RULES];
	entry = cache_entry(word);
	entry->rule = *rule;
	entry->check = check_of(word, rule);
	return 1;
}

#endif
