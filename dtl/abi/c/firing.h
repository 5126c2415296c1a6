/*
 * struct dtl_firing is all the working memory of one firing of a probe.
 * fire.h says how a program claims one.
 * It is not zeroed between firings, except for the members that say so.
 */
#ifndef DTL_FIRING_H
#define DTL_FIRING_H

#include "dtl.h"

/* The bits of Needs, in dtl/providers/base.py, that programs test. */
#define DTL_NEEDS_ARG(n) (1u << (n))
#define DTL_NEEDS_TYPED (1u << 10)
#define DTL_NEEDS_REGISTERS (1u << 11)
#define DTL_NEEDS_USER_STACK (1u << 12)
#define DTL_NEEDS_KERNEL_STACK (1u << 13)

/* Places in struct pt_regs, in words. */
#ifdef DTL_AARCH64
#define DTL_REGS 34
#define DTL_REG_FP 29
#define DTL_REG_LR 30
#define DTL_REG_SP 31
#define DTL_REG_PC 32
#else
#define DTL_REGS 21
#define DTL_REG_FP 4
#define DTL_REG_PC 16
#define DTL_REG_SP 19
#endif

/* As have_regs: the probe is about the instruction before the PC. uprobe.h has the value 2. */
#define DTL_REGS_AFTER_ACCESS 3

#define DTL_ARGS 10
#define DTL_TYPED_ARGS 12
#define DTL_BAD_TYPED 16 /* the bit of bad_args for typed[0] */
#define DTL_NAMED_VALUES 64
#define DTL_NOTES 32
#define DTL_KERNEL_FRAMES 127
#define DTL_WALK_BYTES 16896

/* The thread or goroutine to which self-> variables belong. No later one has the same members. */
struct dtl_owner {
	u32 id; /* of the thread, or of the goroutine's process */
	u32 serial; /* tells apart those that have had this id */
	u64 g; /* the address of the Go runtime's record; 0 for a thread */
	u64 goid;
};

struct dtl_firing {
	u64 slot; /* its index in the map of firings */
	u32 probe;
	u32 group;
	u64 hook; /* its enum dtl_hook */

	/* dtl_enter zeroes these. */
	u16 have_regs;
	u16 bystander; /* the running thread did not cause the event, so its stack is not given */
	u32 kernel_depth;
	u32 bad_args; /* bit n: arg[n] could not be had; bit DTL_BAD_TYPED + n: typed[n] */
	s32 error_number;
	u64 timestamp; /* 0 until a clause asks */
	u64 walked; /* the unwinder's own; a provider that changes regs zeroes it */
	u64 task; /* the thread that the probe is about, if that is not the running one */
	u64 cgroup; /* the struct cgroup that the event belongs to, if not that thread's */
	u64 captured; /* bit n: named[n] holds its value */
	u64 goroutine_state; /* 0 until a clause asks; see self.h */

	struct dtl_owner goroutine;
	struct dtl_owner owner; /* of the self-> array that is being used */
	u64 arg[DTL_ARGS];
	u64 typed[DTL_TYPED_ARGS];
	u64 named[DTL_NAMED_VALUES]; /* locals->name, by the slot that the checker gave the name */
	u64 notes[DTL_NOTES]; /* the provider's own, for an argument that the kernel has no struct for */
	u64 regs[DTL_REGS]; /* user registers as the script is to see them; see dtl_load_regs */
	u64 kernel_stack[DTL_KERNEL_FRAMES];
	u64 walk[DTL_WALK_BYTES / 8]; /* the unwinder's workspace */
	u64 memory[]; /* the script's: DTL_CONST(memory_bytes) of them, in bytes */
};

/* What a program shares with the session. */
struct dtl_control {
	u32 running; /* probes fire; exit() and the session clear it */
	u32 generation; /* the set of clauses that is live */
	u32 successor; /* the generation that is attached and about to take over, or 0 */
	u32 exited; /* a clause called exit() */
	u64 busy_drops; /* firings lost because all the slots were claimed */
	u64 packet_drops; /* packets whose headers could not be read */
	u64 stopped_at; /* the time at which `running` was cleared */
	u64 searches; /* for handles, that have begun; see builtins/c/handles.h */
	u64 pid_level; /* the depth of dtl's pid namespace */
	u64 pid_namespace; /* and its address */
};

#define DTL_CONTROL ((struct dtl_control *)DTL_DATA(control))

/* Runs the clauses of f->group in order. The script's unit defines it. */
DTL_IMPORT(dtl_dispatch, struct dtl_firing *f);

/*
 * The same firing, or NULL, as a map's value. A DTL_FUNCTION gets its firing as plain memory, which
 * Linux 6.1 refuses as a key or a value for a map helper.
 */
DTL_INLINE struct dtl_firing *dtl_as_map_value(struct dtl_firing *f)
{
	u32 slot = f->slot;

	return bpf_map_lookup_elem(DTL_MAP(firings), &slot);
}

/* The base of a thread's thread-local storage: %fs on x86-64, and tpidr_el0 on aarch64. */
DTL_INLINE u64 dtl_thread_pointer(u64 task)
{
	u64 thread = task + DTL_OFFSET(task_struct, thread);

#ifdef DTL_AARCH64
	return DTL_KERNEL(u64, thread + DTL_OFFSET(thread_struct, uw)); /* its first member */
#else
	return DTL_KERNEL(u64, thread + DTL_OFFSET(thread_struct, fsbase));
#endif
}

/* The running thread is not the probe's, so a script may not read its memory or registers. */
DTL_INLINE int dtl_is_stand_in(struct dtl_firing *f)
{
	return f->bystander && f->task;
}

/* Fills f->regs with the thread's user registers, unless a provider already has. */
DTL_INLINE void dtl_load_regs(struct dtl_firing *f)
{
	if (f->have_regs)
		return;
	bpf_probe_read_kernel(f->regs, sizeof(f->regs), bpf_task_pt_regs(bpf_get_current_task_btf()));
	f->have_regs = 1;
}

#endif
