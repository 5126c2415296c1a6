/*
 * What generated clauses are written with.
 *
 * Every integer is a u64, extended by its sign. A string is DTL_CONST(string_slot) bytes padded
 * with zeros, and then a word of enum dtl_state. A D pointer is a plain number to the verifier,
 * even one into the firing: it is read through a helper, and checked before it is written through.
 */
#ifndef DTL_SCRIPT_H
#define DTL_SCRIPT_H

#include "firing.h"

/*
 * The state of a loop over characters. It lies in the firing and not on the stack, where the
 * verifier would follow each value through every turn of the loop.
 */
struct dtl_scan {
	u64 text;
	u64 other;
	u64 at;
	u64 other_at;
	u64 step;
	u64 mark;
	u64 floor;
	u64 found;
};

/* The start of the firing's memory. */
struct dtl_script {
	u64 word; /* whatever was last read through a pointer */
	u64 scratch_used;
	u64 scratch_inherited; /* how much of that earlier clauses of the firing took */
	u64 token_at; /* one more than where strtok goes on; 0 before its first use */
	u64 fault_value;
	u64 fault_action;
	u64 outcome; /* what the clause returned, unless that was 0; see loop.h */
	u64 resume; /* the loop that is to take its next turn, from 1 */
	u64 turns; /* that the clause's loops have begun */
	u64 loops_deadline;
	u64 interrupted; /* while ERROR runs: the firing's bad_args and probe, and its arguments */
	u64 interrupted_args[DTL_ARGS];
	struct dtl_scan scan;
	u8 digits[72];
};

#define DTL_SCRIPT ((struct dtl_script *)f->memory)
#define DTL_AT(offset) ((u8 *)f->memory + (offset))
#define DTL_WORD(offset) (*(u64 *)DTL_AT(offset))

#define DTL_BLANK_BYTES 65536

struct dtl_shared {
	u64 threads; /* how many have been given a number */
	u64 counters; /* how many elements ++ and its kin have made */
	u8 blank[DTL_BLANK_BYTES]; /* never written */
};

#define DTL_BLANK (((struct dtl_shared *)DTL_DATA(shared))->blank)
#define DTL_COUNTERS (((struct dtl_shared *)DTL_DATA(shared))->counters)

/* A variable stores its state ^ DTL_UNSET, so that memory which is all zeros is unset. */
enum dtl_state {
	DTL_TEXT,
	DTL_NULL,
	DTL_UNSET, /* never assigned: it equals both NULL and "" */
};

/* Why a clause was abandoned. Up to DTL_BAD_INDEX, the numbers are DTrace's. */
enum dtl_fault {
	DTL_BAD_ADDRESS = 1,
	DTL_ILLEGAL_OPERATION = 3,
	DTL_DIVIDE_BY_ZERO = 4,
	DTL_NO_SCRATCH = 5,
	DTL_BAD_SIZE = 10,
	DTL_BAD_INDEX = 11,
	DTL_BAD_ARGUMENT = 12,
	DTL_BAD_VALUE = 13,
	DTL_NO_GOROUTINE = 14,
	DTL_NOT_LOCATED = 15, /* with an enum lack as its value */
	DTL_TOO_MANY_TURNS = 20,
	DTL_LOOP_TOO_SLOW = 21,
	DTL_NO_THREAD_STORAGE = 22,
	DTL_DAMAGED_VALUE = 30,
	DTL_OTHER_VARIANT = 31,
	DTL_UNNAMED_TYPE = 32,
};

/* Why a variable of the target's could not be had. */
enum lack {
	LACK_NONE,
	LACK_PLACE,
	LACK_ENTRY,
	LACK_MEMORY,
};

/* A clause returns 0, what dtl_fault gives, or this if its next part is to run. */
#define DTL_MORE 0xff

DTL_INLINE u64 dtl_fault(struct dtl_firing *f, u64 site, u64 action, enum dtl_fault kind, u64 value)
{
	DTL_SCRIPT->fault_action = action;
	DTL_SCRIPT->fault_value = value;
	return DTL_SCRIPT->outcome = site << 8 | kind;
}

/*
 * The compiler would keep addresses and partial results for later, and spill more of them than
 * BPF's stack can hold. These two stop it.
 */
#define DTL_FORGET() asm volatile("" : "+r"(f) : : "memory")

DTL_INLINE u64 dtl_keep(u64 value)
{
	DTL_OPAQUE(value);
	return value;
}

/* Bounds a value that is already within the limit, in a way that the verifier cannot miss. */
DTL_INLINE u64 dtl_bound(u64 value, u64 limit)
{
	asm volatile("if %0 <= %1 goto +1\n\t%0 = %1" : "+&r"(value) : "r"(limit));
	return value;
}

#define DTL_WRAP(type) DTL_INLINE u64 as_##type(u64 value) { return (type)value; }
DTL_WRAP(s8) DTL_WRAP(u8) DTL_WRAP(s16) DTL_WRAP(u16) DTL_WRAP(s32) DTL_WRAP(u32)

/* The value, negated if `sign` is negative. */
DTL_INLINE u64 dtl_signed(u64 value, u64 sign)
{
	u64 mask = dtl_keep((s64)sign >> 63);

	return (value ^ mask) - mask;
}

DTL_INLINE u64 dtl_quotient(u64 left, u64 right)
{
	return dtl_signed(dtl_signed(left, left) / dtl_signed(right, right), left ^ right);
}

DTL_INLINE u64 dtl_remainder(u64 left, u64 right)
{
	return dtl_signed(dtl_signed(left, left) % dtl_signed(right, right), left);
}

DTL_INLINE void dtl_copy(void *to, const void *from, u64 size)
{
	if (__builtin_constant_p(size) && size % 8 == 0 && size <= 32) {
#pragma unroll
		for (int n = 0; n < 4; n++)
			if (n < size / 8)
				((u64 *)to)[n] = ((const u64 *)from)[n];
	} else {
		bpf_probe_read_kernel(to, size, (u64)from);
	}
}

/* Beyond the size of DTL_BLANK it reads from NULL: a read that fails zeroes its destination. */
DTL_INLINE void dtl_zero(void *to, u64 size)
{
	dtl_copy(to, size <= DTL_BLANK_BYTES ? DTL_BLANK : NULL, size);
}

/* A pointer as a number. The verifier loses track of what passes through memory. */
DTL_INLINE u64 dtl_address(struct dtl_firing *f, const void *pointer)
{
	DTL_SHARED(DTL_SCRIPT->word) = (u64)pointer;
	return DTL_SHARED(DTL_SCRIPT->word);
}

/* How many of the first `used` bytes of a block lie at the address and after it; -1 if outside. */
DTL_INLINE s64 dtl_room(struct dtl_firing *f, const u8 *block, u64 used, u64 address)
{
	u64 offset = address - dtl_address(f, block);

	return offset <= used ? used - offset : -1;
}

/* The address as a pointer into the block, or NULL if that many bytes do not lie there. */
DTL_INLINE u8 *dtl_within(struct dtl_firing *f, u8 *block, u64 bytes, u64 used, u64 address, u64 size)
{
	if (size > bytes || dtl_room(f, block, used, address) < (s64)size)
		return NULL;
	return block + dtl_bound(address - dtl_address(f, block), bytes - size);
}

/* An element of an associative array, made if need be. NULL if there is no room. */
DTL_INLINE u8 *dtl_element(void *map, const void *key)
{
	u8 *element = bpf_map_lookup_elem(map, key);

	if (element)
		return element;
	bpf_map_update_elem(map, key, DTL_BLANK, BPF_NOEXIST);
	return bpf_map_lookup_elem(map, key);
}

/* The same, for ++ and its kin. */
DTL_INLINE u8 *dtl_counter(void *map, const void *key)
{
	u8 *element = bpf_map_lookup_elem(map, key);

	if (element)
		return element;
	if (!bpf_map_update_elem(map, key, DTL_BLANK, BPF_NOEXIST))
		__sync_fetch_and_add(&DTL_COUNTERS, 1);
	return bpf_map_lookup_elem(map, key);
}

/* Whether a clause is to run. `exited` is 1 if exit() is not to stop it. */
DTL_INLINE int dtl_enabled(const u64 *group, u64 number, u64 exited)
{
	return group[number / 64] >> number % 64 & 1 && DTL_SHARED(DTL_CONTROL->exited) <= exited;
}

/*
 * DTrace promises scratch memory only to the end of a clause, but well-known scripts read it in the
 * next. So there is room for twice the size, and it is kept while that leaves a clause its share.
 */
DTL_INLINE void dtl_begin_clause(struct dtl_firing *f)
{
	f->timestamp = 0;
#ifdef DTL_WITHOUT_SCRATCH
	return; /* the verifier would drop the rest, but the compiler is spared it too */
#endif
	if (!DTL_CONST(scratch_share))
		return;
	if (DTL_SCRIPT->scratch_used > DTL_CONST(scratch_share))
		DTL_SCRIPT->scratch_used = 0;
	DTL_SCRIPT->scratch_inherited = DTL_SCRIPT->scratch_used;
}

/* The clock is read once, so `timestamp` has one value throughout a clause. */
DTL_INLINE u64 dtl_timestamp(struct dtl_firing *f)
{
	if (!f->timestamp)
		f->timestamp = bpf_ktime_get_ns();
	return f->timestamp;
}

#endif
