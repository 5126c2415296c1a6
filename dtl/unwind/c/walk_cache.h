/* The walk's use of the caches of rules. */
#ifndef DTL_WALK_CACHE_H
#define DTL_WALK_CACHE_H

#include "walk_tables.h"

DTL_IMPORT(dtl_remember_plain_rule, struct dtl_firing *f, u64 word);
DTL_IMPORT(dtl_find_rule, struct dtl_firing *f, u64 word);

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

/*
 * Gives SEEK_FOUND, with w->rule set; or SEEK_FAILED, if the table does not have the rule yet. Or
 * else a search has begun, and the step is to be taken again after it.
 */
DTL_FUNCTION(dtl_find_rule, struct dtl_firing *f, u64 word)
{
	struct walk *w;

	if (!f)
		return 0;
	w = walk_of(f);
	if (w->look_up.word == word) {
		w->look_up.word = 0;
		w->rule = w->look_up.rule;
		return w->look_up.stage;
	}
	if (recall_rule(&w->rule, word))
		return SEEK_FOUND;
	begin_look_up(&w->look_up, word);
	w->stage = STAGE_LOOK_UP;
	return SEEK_IN_TREE;
}

#endif
