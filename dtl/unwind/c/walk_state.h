/*
 * The unwinder's data. dtl/unwind/ has the same layouts and numbers.
 *
 * A code address is carried as a word, which means the same in every process and for ever:
 *
 *     63      62        49..32   31..0
 *     exact   guessed   module   offset in the file
 *
 * Code in no file gets a module for each process and each 4 GiB of its addresses.
 */
#ifndef DTL_WALK_STATE_H
#define DTL_WALK_STATE_H

#include "firing.h"
#include "vma.h"

#define WORD_EXACT (1ull << 63)
#define WORD_GUESSED (1ull << 62)
#define WORD_BITS 50

/* DWARF's register numbers. Beyond the first frame, REG_UNUSED holds nothing of value. */
#ifdef DTL_AARCH64
enum { REG_UNUSED = 0, REG_SPARE = 19, REG_FP = 29, REG_LINK = 30, REG_SP = 31, REG_PC = 32 };
#else
enum { REG_UNUSED = 0, REG_SPARE = 3, REG_FP = 6, REG_SP = 7, REG_PC = 16 };
#endif
#define REG_SLOTS 64 /* a power of two, for the verifier */

/* Why a walk ended: End in dtl/unwind/ends.py. */
enum {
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
	END_SLOTS = 16,
};

/* Rule in dtl/unwind/rules.py. */
enum { KIND_GUESS, KIND_FRAME, KIND_OUTERMOST, KIND_SIGNAL };
enum { WHERE_SAME, WHERE_AT_CFA, WHERE_AT_FP, WHERE_IN_REGISTER, WHERE_LOST };
enum { INDIRECT = 1, TRAMPOLINE = 2, INTERRUPTS = 4, SWITCHES = 8 };

union rule {
	struct {
		s32 offset, ra, fp, spare;
		s16 addend;
		u8 kind, base, flags, ra_where, fp_where, spare_where;
	};
	u64 words[3];
};

/*
 * A rule of the usual shape, in a form that runs with no branch. All that its frame saved lies
 * in one short stretch of the stack, with the return address SAVED_BEHIND bytes into it.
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
enum { RANGE_NOT_CODE, RANGE_MODULE, RANGE_ANONYMOUS, RANGE_UPROBES };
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
		u16 count; /* of words */
		u16 end; /* this and the next two are set only in the last chunk */
		u16 depth; /* any words after the frames are a snapshot; see walk_snapshot.h */
		u16 limit;
		u64 words[CHUNK_WORDS];
	};
	u64 all[2 + CHUNK_WORDS];
};

#define PATH_BYTES 2048
#define NAME_BYTES 256

/* Tells Python what a new module id stands for. */
struct announcement {
	u32 module, pid;
	u64 start, end, offset;
	u64 device, inode; /* both 0 for anonymous code */
	char path[PATH_BYTES + NAME_BYTES]; /* the last name first; each ends with a zero */
};

#define RANGES 32
#define WINDOW_BYTES 2048

struct walk {
	/* These outlast a firing. Only the frame's holder sees them, so they need no lock. */
	struct stamp stamp;
	u64 ranges_learnt;
	struct range range; /* the one last used */
	u64 bad_page; /* the last one that a window ran into and could not read */

	u64 marks; /* WORD_EXACT and WORD_GUESSED, for the frame at regs[REG_PC] */
	u64 depth, limit, end;
	u64 whole_at; /* the depth of the frame for which every register is known */
	u64 descents, last_descent;
	u64 address_mask, pending_return;
	u64 storing, dropped, id;
	u64 window_start, window_size, unreadable;
	u64 window_room; /* how far into the window a whole stretch of saved registers can begin */
	union plain_rule plain;
	union chunk chunk;
	union rule rule;
	u64 regs[REG_SLOTS];
	struct range ranges[RANGES];
	char window[WINDOW_BYTES]; /* a copy of part of the stack */

	u64 snapshot_base, snapshot_bytes, snapshot_position, snapshot_words;
	u64 context[REG_PC + 1];
	struct vma_search search;
	u64 dentry, mount, path_size;
	struct announcement announcement;
};

_Static_assert(sizeof(struct walk) <= DTL_WALK_BYTES, "the frame has too little room");

DTL_INLINE struct walk *walk_of(struct dtl_firing *f)
{
	return (struct walk *)f->walk;
}

/* The address whose rule applies: a return address can lie just past its function's end. */
DTL_INLINE u64 rule_address(struct walk *w)
{
	return w->regs[REG_PC] - 1 + (w->marks >> 63);
}

#endif
