/*
 * From an address in generated code to its Code object, and to where its return address is.
 *
 * A function's pointer to its code does not serve: the function may have been optimized or
 * deoptimized since the call. But instructions always follow the header of their object, and begin
 * at a multiple of 64. So the header is sought backwards, and where it was is kept as a hint.
 */
#ifndef DTL_V8_CODE_H
#define DTL_V8_CODE_H

#include "v8_state.h"

#define CODE_ALIGNMENT 64
#define STREAM_CODE 8
#define LONGEST_SEARCH (1 << 20)
#define SHORT_SEARCH (1 << 16)
#define LONGEST_PROLOGUE 96
#define BASELINE_PROLOGUE 16 /* two moves, and the call of a built-in that builds the frame */

DTL_IMPORT(dtl_v8_find_candidate, struct dtl_firing *f);
DTL_IMPORT(dtl_v8_place_return, struct dtl_firing *f);

/* Every process shares these without a lock, since a hint is always checked. */
DTL_INLINE u32 *hint_of(struct dtl_firing *f)
{
	u64 line = runtime_register(f, REG_PC) / CODE_ALIGNMENT;

	return (u32 *)DTL_DATA(v8_hints) + (line * MIX >> 32 & (V8_HINTS - 1));
}

/* The highest address at which the header could be. */
DTL_INLINE u64 nearest_header(struct dtl_firing *f)
{
	return (runtime_register(f, REG_PC) & -CODE_ALIGNMENT) - LAYOUT->code_header;
}

/*
 * Moves the candidate down, within its page, to two words that could be a map or a forwarding
 * address, and a pointer. If there are none it ends up in the page below, and this gives 0.
 */
DTL_FUNCTION(dtl_v8_find_candidate, struct dtl_firing *f)
{
	u64 *page;

	if (!f)
		return 0;
	page = runtime_description(f);
	if (runtime_read(page, PAGE_BYTES, STEP->candidate & -PAGE_BYTES)) {
		STEP->candidate = 0;
		return 0;
	}
#pragma nounroll
	for (int n = 0; n < PAGE_BYTES / CODE_ALIGNMENT; n++) {
		u64 offset = DTL_SHARED(STEP->candidate) & (PAGE_BYTES - 16), *words = page + offset / 8;

		if (!((words[0] | words[1]) >> 47 | (words[0] & 6) | ((words[1] & 7) ^ 1)) && words[0])
			return 1;
		STEP->candidate -= CODE_ALIGNMENT;
		if (offset < CODE_ALIGNMENT)
			break;
	}
	return 0;
}

/* Whether the candidate is the header of instructions. If so, their Code is left loaded. */
DTL_INLINE int load_code(struct dtl_firing *f)
{
	u64 type = dtl_v8_load(f, STEP->candidate + 1), stream = STEP->address;

	if (!LAYOUT->code_stream || type == NO_OBJECT)
		return type == LAYOUT->code_type;
	if (dtl_v8_load(f, WORD(STREAM_CODE)) != LAYOUT->code_type)
		return 0;
	/* While instructions are being moved, the Code can still lead to their old place. */
	return WORD(LAYOUT->code_stream) == stream ||
	       read_word(f, WORD(LAYOUT->code_stream) - 1) == stream - 1;
}

/* Sets the position to the offset in the loaded Code. False if the address lies beyond it. */
DTL_INLINE int is_in_code(struct dtl_firing *f)
{
	STEP->position = runtime_register(f, REG_PC) - STEP->candidate - LAYOUT->code_header;
	return STEP->position <= MEMBER(u32, LAYOUT->code_size);
}

/* Gives GO_ON once the Code is loaded, and RUNTIME_UNWIND if there is none, as for WebAssembly. */
DTL_INLINE u64 seek_code(struct dtl_firing *f)
{
	if (!runtime_repeats(f)) {
		STEP->candidate = nearest_header(f) - *hint_of(f);
		if (load_code(f) && is_in_code(f))
			return GO_ON;
		STEP->candidate = nearest_header(f);
		STEP->lowest = STEP->candidate - (STEP->frame.context & 1 ? LONGEST_SEARCH : SHORT_SEARCH);
	}
	if (dtl_v8_find_candidate(f)) {
		if (load_code(f)) {
			*hint_of(f) = nearest_header(f) - STEP->candidate;
			return is_in_code(f) ? GO_ON : RUNTIME_UNWIND;
		}
		STEP->candidate -= CODE_ALIGNMENT;
	}
	if (STEP->candidate <= STEP->lowest || WALK->repeats > MOST_REPEATS)
		return RUNTIME_UNWIND;
	return RUNTIME_AGAIN;
}

#define ENTER 0xe5894855 /* push rbp; mov rbp, rsp */
#define LEAVE 0x5de58b48 /* mov rsp, rbp; pop rbp */

/*
 * The compilers end a function with LEAVE, and then drop the arguments, with r10 or r9 for R:
 *
 *     cmp ...; jg more; ret N; more: pop R; lea rsp, [rsp + ...]; push R; ret
 */
DTL_INLINE u64 place_in_epilogue(u32 before, u64 next)
{
	if (before == LEAVE || (u8)(next | 1) == 0xc3 || (next & 0xffffff) == 0xc2037f ||
	    next << 8 == 0xc2000000038f0full << 8 || (next & 0xbffffcf8ff) == 0x248d485841)
		return V8_ON_STACK;
	if ((before >> 16 & 0xf8ff) == 0x5841 && (next & 0xbffffc) == 0x248d48)
		return V8_IN_REGISTER + 8 + (before >> 24 & 7);
	if ((next & 0xfff8ff) == 0xc35041)
		return V8_IN_REGISTER + 8 + (next >> 8 & 7);
	return V8_FRAMED;
}

/* Gives the v8_part of generated code that was interrupted at the position. */
DTL_FUNCTION(dtl_v8_place_return, struct dtl_firing *f)
{
	u8 *code;
	u64 part;

	if (!f)
		return 0;
	if (STEP->kind == V8_BASELINE)
		return STEP->position <= BASELINE_PROLOGUE ? V8_ON_STACK : V8_FRAMED;
	code = runtime_description(f);
	runtime_read(code + 4, 12, runtime_register(f, REG_PC) - 4);
	part = place_in_epilogue(*(u32 *)(code + 4), *(u64 *)(code + 8));
	if ((STEP->has_left = part != V8_FRAMED))
		return part;
	if (*(u32 *)(code + 8) == ENTER || !STEP->position)
		return V8_ON_STACK;
	if (*(u32 *)(code + 7) == ENTER)
		return V8_ON_STACK + 1;
	if (STEP->position >= LONGEST_PROLOGUE)
		return V8_FRAMED;
	/* Checks can come before the frame is built. Code that is entered in mid-loop builds none. */
	runtime_read(code, LONGEST_PROLOGUE + 4, runtime_register(f, REG_PC) - STEP->position);
#pragma nounroll
	for (u64 n = 0; n < LONGEST_PROLOGUE; n++)
		if (*(u32 *)(code + n) == ENTER)
			return n > STEP->position ? V8_ON_STACK : V8_FRAMED;
	return V8_FRAMED;
}

#endif
