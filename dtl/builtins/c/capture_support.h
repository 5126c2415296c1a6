/*
 * The routine of capture.h. As in text_support.h, the loop's whole state is in the firing, so its
 * cost to the verifier does not depend on the type. The firing's memory ends in `capture_bytes`
 * to spare, because the verifier assumes that the most is copied to wherever a copy starts.
 */
#include "capture.h"

#define STATE DTL_CAPTURING
#define MOST_STEPS (1 << 18)
#define HEAD sizeof(struct dtl_block)

#define GO_ON 0
#define STOP 1

DTL_INLINE void *place(struct dtl_firing *f, u64 offset)
{
	return DTL_AT(dtl_bound(offset, DTL_CONST(memory_bytes) - DTL_CONST(capture_bytes) - HEAD));
}

DTL_INLINE u64 word_at(struct dtl_firing *f, u64 offset)
{
	return *(u64 *)place(f, STATE->element + offset);
}

DTL_INLINE u64 padded(u64 size)
{
	return (size + 7) & ~7ull;
}

DTL_INLINE u64 next_element(struct dtl_firing *f)
{
	struct dtl_block *block = place(f, STATE->block);

	STATE->element += block->stride;
	if (!block->plan || STATE->element >= STATE->block + HEAD + block->size) {
		STATE->block += HEAD + padded(block->size);
		if (STATE->block >= STATE->end)
			return STOP;
		STATE->element = STATE->block + HEAD;
		block = place(f, STATE->block);
	}
	STATE->link = block->plan;
	return GO_ON;
}

/* Fills in where a new block lies in the target. The address is 0 if that cannot be told. */
DTL_INLINE void locate(struct dtl_firing *f, struct dtl_link *link, struct dtl_block *block)
{
	struct dtl_block *parent = place(f, STATE->block);
	u64 word = word_at(f, link->at);

	block->depth = parent->depth + link->depth;
	block->address = 0;
	if (link->kind == DTL_LINK_NAME) {
		block->address = STATE->go_types + (u32)word;
	} else if (link->kind != DTL_LINK_BASE) {
		block->address = word ? word + link->skip : 0;
	} else if (parent->address) {
		block->address = parent->address + STATE->element - STATE->block - HEAD + link->at;
		if (DTL_READ_USER(&DTL_SCRIPT->word, 8, word + link->skip))
			block->address = 0;
		else
			block->address += DTL_SCRIPT->word;
	}
}

/* In bytes, of whole elements, and within both the link's limit and the room that is left. */
DTL_INLINE u64 wanted(struct dtl_firing *f, struct dtl_link *link)
{
	u64 count = (STATE->limit - STATE->end - HEAD) / link->stride, length = link->most;

	if (length < count)
		count = length;
	if (link->kind == DTL_LINK_COUNTED)
		length = word_at(f, link->value);
	if (link->kind == DTL_LINK_BOUNDED)
		length = (word_at(f, link->value) - word_at(f, link->at)) / link->stride;
	return (length < count ? length : count) * link->stride;
}

DTL_INLINE void follow(struct dtl_firing *f, struct dtl_link *link)
{
	struct dtl_block *block = place(f, STATE->end);

	if (STATE->end + HEAD >= STATE->limit)
		return;
	block->origin = STATE->element + link->at - STATE->copy;
	block->stride = link->stride, block->skip = link->skip, block->plan = link->next;
	block->size = wanted(f, link);
	DTL_FORGET();
	locate(f, link, block);
	DTL_FORGET();
	if (!block->size || !block->address || block->depth > STATE->deepest)
		return;
	block->failed = DTL_READ_USER(block + 1, dtl_bound(block->size, DTL_CONST(capture_bytes)),
				      block->address);
	if (block->failed)
		block->size = block->plan = 0;
	STATE->end += HEAD + padded(block->size);
}

DTL_STATIC(dtl_capture_step, u64 n, struct dtl_firing **firing)
{
	struct dtl_firing *f = *firing;
	struct dtl_link *link = place(f, STATE->links + STATE->link++ * sizeof(*link));
	u64 bits;

	switch (link->kind) {
	case DTL_LINK_END:
		return next_element(f) ? STOP : GO_ON;
	case DTL_LINK_TEST:
		bits = word_at(f, link->at) >> (link->shift & 7) << (link->spare_bits & 63);
		if (bits >> (link->spare_bits & 63) != link->value)
			STATE->link += link->next;
		break;
	case DTL_LINK_JUMP:
		STATE->link += link->next;
		break;
	default:
		follow(f, link);
	}
	return GO_ON;
}

DTL_FUNCTION(dtl_capture, struct dtl_firing *f)
{
	struct dtl_firing *firing = f;
	struct dtl_block *first;

	if (!f)
		return 0;
	STATE->block = STATE->copy + 8;
	STATE->element = STATE->block + HEAD;
	first = place(f, STATE->block);
	STATE->end = STATE->element + padded(first->size);
	STATE->link = first->plan;
	bpf_loop(MOST_STEPS, DTL_CALLBACK(dtl_capture_step), &firing, 0);
	*(u64 *)place(f, STATE->copy) = STATE->end - STATE->copy;
	return 0;
}
