/* The unwinder's data. */
#ifndef DTL_WALK_STATE_H
#define DTL_WALK_STATE_H

#include "look_up_state.h"
#include "mapping_keys.h"
#include "returned.h"
#include "runtime_state.h"
#include "ustack.h"
#include "walk_registers.h"
#include "walk_words.h"

/* Why a walk ended. dtl/unwind/ends.py has the words for each. */
enum walk_end {
	END_COMPLETE = 1,
	END_FRAME_LIMIT,
	END_NOT_CODE,
	END_UNREADABLE,
	END_NO_FRAME_POINTER,
	END_LOST_REGISTER,
	END_CYCLE,
	END_NO_TABLE,
	END_OTHER_THREAD,
	END_THIRTY_TWO_BIT,
	END_DEFERRED,
	END_DROPPED,
	END_EXEC,
	END_BAD_RUNTIME,
	END_BYSTANDER,
	END_MOVED,
};

/*
 * A rule of the usual shape, in a form that runs with no branch. The registers that its frame
 * saved all lie in one stretch of SAVED_BYTES on the stack, and the return address is always
 * SAVED_BEHIND bytes into that stretch.
 */
#define SAVED_BEHIND 56
#ifdef DTL_AARCH64
#define SAVED_BYTES 192
#else
#define SAVED_BYTES 64
#endif
#define FROM_FP 1

union plain_rule {
	struct {
		u16 offset; /* of the CFA from SP; or, with FROM_FP added, from FP */
		u16 below; /* from the stretch up to the CFA */
		u8 fp_at, spare_at; /* in the stretch */
		u8 fp_to, spare_to; /* in regs[], in bytes; REG_UNUSED's, if it was not saved */
	};
	u64 word;
};

/* Part of an address space: a mapping, or the hole between two. */
enum {
	RANGE_NOT_CODE,
	RANGE_MODULE,
	RANGE_ANONYMOUS,
	RANGE_UNEXAMINED, /* anonymous, and Python has yet to say whether it is a module's code */
	RANGE_UPROBES,
};
struct range {
	u64 start, size;
	u64 to_word; /* add it to an address */
	u64 kind;
};

/* Equal stamps mean the same address space, with no mapping changed in between. */
struct stamp {
	u64 mm, version, process_start, exec_count;
};

/* A stack is a chain of these, innermost first. Its id is that of the last. */
#define CHUNK_WORDS 22
union chunk {
	struct {
		u64 previous;
		u16 count; /* of words; a frame is never split between chunks */
		u16 end; /* this and the next two are set only in the last chunk */
		u16 depth; /* in frames */
		u16 limit; /* of frames, if the walk was deferred; else 0 */
		u64 words[CHUNK_WORDS];
	};
	u64 all[2 + CHUNK_WORDS];
};

/* What the next step of a walk does. See dtl_walk_step. */
enum walk_stage {
	STAGE_FRAME,
	STAGE_LOOK_UP,
	STAGE_RETURNED,
	STAGE_PROBED_RETURN,
	STAGE_RUNTIME,
	STAGE_DRAIN,
	STAGE_ANCHOR,
	STAGE_SNAPSHOT_BOUNDS,
	STAGE_SNAPSHOT,
};

/* What the next step does while a range is being learnt. See walk_learn.h. */
enum {
	LEARN_NOTHING,
	LEARN_MAPPING,
	LEARN_KEY,
	LEARN_ID,
	LEARN_PATH,
	LEARN_ANNOUNCE,
	LEARN_CONTENT,
	LEARN_PLACEMENT,
};

/* 2^64 over the golden ratio. A product with it has every bit of a word in its top bits. */
#define MIX 0x9e3779b97f4a7c15ull

#define RANGES 32
#define WINDOW_BYTES 2048

struct walk {
	/* These outlast a firing. Only the holder of its memory sees them, so they need no lock. */
	struct stamp stamp;
	u64 ranges_learnt;
	struct range range; /* the one last used */
	struct range other_range, third_range; /* those before that */
	u64 arguments; /* of the process, on its first stack */
	u64 bad_page; /* the last one that a window ran into and could not read */

	u64 mark; /* in a visit: the switch_mark() at which the stack is true, or 0 for any */
	u64 purpose, stage;
	u64 learning, learning_steps; /* the stage waits while the range of an address is sought */
	u64 marks; /* WORD_EXACT and WORD_GUESSED, for the frame at regs[REG_PC] */
	u64 whole; /* every register of that frame is known, since it was interrupted */
	u64 word, frame_pc; /* of the last native frame that took the slow path */
	u64 depth, limit, end;
	u64 descents, odd_descents, last_descent, bad_call_depth;
	u64 address_mask;
	u64 uprobes_checked, pending_return, returns_left;
	u64 storing, dropped, id;
	u64 cfa, ra, fp, scratch; /* kept here, since a function has only 48 bytes of stack */
	u64 window_start, window_size, unreadable;
	u64 window_room; /* how far into the window a whole stretch of saved registers can begin */
	union plain_rule plain;
	union chunk chunk;
	union rule rule;
	u64 regs[REG_SLOTS];
	struct range ranges[RANGES];
	char window[WINDOW_BYTES]; /* a copy of part of the stack */

	u64 snapshot_base, snapshot_bytes, snapshot_position, snapshot_words;
	u64 has_deferred, has_anchor; /* the second says that ra, cfa and fp are where to go on */
	u64 context[REG_PC + 1];
	struct vma_search search;
	u64 file, program_first, mapping_id, region_id, dentry, mount;
	struct announcement announcement;
	struct runtime_call runtime;
	struct look_up look_up;
};

_Static_assert(sizeof(struct walk) <= DTL_WALK_BYTES, "the firing has too little room");

DTL_INLINE struct walk *walk_of(struct dtl_firing *f)
{
	return (struct walk *)f->walk;
}

/* The address whose rule applies: a return address can lie just past its function's end. */
DTL_INLINE u64 rule_address(struct walk *w)
{
	return w->regs[REG_PC] - 1 + (w->marks >> 63);
}

/* The value of a register in the frame at hand; 0 if the frames below did not keep it. */
DTL_INLINE u64 register_value(struct walk *w, u64 number)
{
	u64 kept = 1ull << REG_PC | 1ull << REG_SP | 1ull << REG_FP | 1ull << REG_SPARE;

	number &= REG_SLOTS - 1;
	return w->whole || kept >> number & 1 ? w->regs[number] : 0;
}

DTL_INLINE int in_range(struct range *range, u64 address)
{
	return address - range->start < range->size;
}

/* aarch64 signs a return address in the bits above those that addresses use. */
DTL_INLINE u64 unsigned_address(struct walk *w, u64 address)
{
#ifdef DTL_AARCH64
	return address & w->address_mask;
#else
	return address;
#endif
}

#endif
