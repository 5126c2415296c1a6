/*
 * Follows Go's switches between a goroutine's stack and its thread's own, which Go calls g0's.
 * Each is made by one of a few functions of the runtime, which saves the place that it left.
 * dtl/binary/go_runtime.py explains `g` and `m`.
 */
#include "runtime.h"

/* A claim's part is one of these, plus the size of the function's frame there, in words. */
#define GO_SIZES 32
enum go_part {
	GO_UNSWITCHED = 1 * GO_SIZES, /* the first instruction of any of the others */
	GO_SCHEDULER = 2 * GO_SIZES, /* schedule and execute: the thread has let its goroutine go */
	GO_LEAVING = 3 * GO_SIZES, /* mcall and morestack, which never return */
	GO_SYSTEMSTACK = 4 * GO_SIZES,
	GO_CALLING_C = 5 * GO_SIZES, /* asmcgocall */
	GO_CALLED_BY_C = 6 * GO_SIZES, /* cgocallback */
	GO_CLONE = 7 * GO_SIZES,
};

#define GO_LEAVING_BYTES 16 /* the most that mcall and morestack push on g0's stack */
#define GO_C_CALL_SLACK 24 /* the most that lies above the g that asmcgocall saves, with padding */

#ifdef DTL_AARCH64
#define GO_G_REGISTER 28
#define GO_OLDER_G0_SP_AT 16 /* in the frame of cgocallback */
#else
#define GO_OLDER_G0_SP_AT 0
#endif

struct go_file {
	u64 tls_offset, tls_slot; /* both 0 where the current g is only in its register */
	u64 g_m, g_stack_lo, g_stack_hi, g_sched_sp, g_sched_pc, g_sched_lr, g_sched_bp;
	u64 m_g0, m_curg;
	u64 saved_g_at, saved_depth_at; /* in what asmcgocall puts on g0's stack */
};

struct go_walk {
	u64 started, in_scheduler;
	u64 g0, goroutine; /* either can be 0 */
	u64 low, high; /* the goroutine's stack */
	u64 g0_sp; /* where the next frames on g0's stack begin */
};

DTL_IMPORT(dtl_go_find_thread, struct dtl_firing *f);
DTL_IMPORT(dtl_go_leave_frame, struct dtl_firing *f, u64 sp);

/* 0 if it cannot be read. */
DTL_INLINE u64 word_at(u64 address)
{
	u64 word;

	DTL_READ_USER(&word, sizeof(word), address);
	return word;
}

DTL_INLINE u64 current_g(struct dtl_firing *f, struct go_file *go)
{
	u64 offset = go->tls_slot ? word_at(runtime_address(f, go->tls_slot)) : go->tls_offset;

#ifdef DTL_AARCH64
	if (!offset)
		return f->regs[GO_G_REGISTER];
#endif
	return word_at(runtime_thread_pointer() + offset);
}

/* A thread that C started has no g until it first calls Go. */
DTL_FUNCTION(dtl_go_find_thread, struct dtl_firing *f)
{
	struct go_walk *walk;
	struct go_file *go;
	u64 m, g0;

	if (!f || !(go = runtime_file(f)))
		return 0;
	walk = runtime_state(f);
	m = word_at(current_g(f, go) + go->g_m);
	g0 = word_at(m + go->m_g0);
	if (!m || word_at(g0 + go->g_m) != m)
		return 0;
	walk->g0 = g0;
	walk->g0_sp = word_at(g0 + go->g_sched_sp);
	walk->goroutine = word_at(m + go->m_curg);
	walk->low = word_at(walk->goroutine + go->g_stack_lo);
	walk->high = word_at(walk->goroutine + go->g_stack_hi);
	return 0;
}

/* Steps to the caller, given the stack pointer that the frame at hand had before any switch. */
DTL_FUNCTION(dtl_go_leave_frame, struct dtl_firing *f, u64 sp)
{
	u64 size, pc, fp;

	if (!f)
		return 0;
	size = runtime_part(f) % GO_SIZES * 8;
#ifdef DTL_AARCH64
	pc = size ? word_at(sp) : runtime_register(f, REG_LINK);
	fp = size ? word_at(sp - 8) : runtime_register(f, REG_FP);
#else
	pc = word_at(sp + size);
	fp = size ? word_at(sp + size - 8) : runtime_register(f, REG_FP);
	size += 8;
#endif
	return pc ? runtime_step_to(f, pc, sp + size, fp) : END_UNREADABLE;
}

/* mcall and morestack leave their caller's registers in the goroutine's `sched`. */
DTL_INLINE u64 resume_goroutine(struct dtl_firing *f, struct go_file *go, u64 g)
{
	u64 pc = word_at(g + go->g_sched_pc), sp = word_at(g + go->g_sched_sp);

	if (!sp)
		return END_UNREADABLE;
	runtime_step_to(f, pc, sp, word_at(g + go->g_sched_bp));
#ifdef DTL_AARCH64
	runtime_give_link(f, word_at(g + go->g_sched_lr)); /* morestack's caller has no frame yet */
#endif
	return RUNTIME_STEPPED;
}

/*
 * A callback can move the goroutine's stack, so asmcgocall keeps the distance from that stack's
 * top. If it was called on g0's stack already, it keeps no g, and the stack pointer itself.
 */
DTL_INLINE u64 sp_before_c(struct go_file *go, u64 sp)
{
	u64 g = word_at(sp + go->saved_g_at), saved = word_at(sp + go->saved_depth_at);

	return g ? word_at(g + go->g_stack_hi) - saved : saved;
}

DTL_FUNCTION(dtl_go_hook, struct dtl_firing *f)
{
	u64 part, sp, on_goroutine;
	struct go_walk *walk;
	struct go_file *go;

	if (!f || !(go = runtime_file(f)))
		return RUNTIME_UNWIND;
	walk = runtime_state(f);
	part = runtime_part(f) & -GO_SIZES;
	if (part == GO_SCHEDULER) {
		walk->in_scheduler = 1;
		return RUNTIME_UNWIND;
	}
	if (!walk->started++)
		dtl_go_find_thread(f);
	sp = runtime_register(f, REG_SP);
	on_goroutine = sp - walk->low < walk->high - walk->low;

	if (part == GO_LEAVING && !on_goroutine) {
		if (!walk->g0)
			return END_BAD_RUNTIME;
		/* In the scheduler, `curg` is the goroutine that will run next, and no caller. */
		if (walk->in_scheduler || !walk->goroutine)
			return END_COMPLETE;
		if (walk->g0_sp - sp <= GO_LEAVING_BYTES)
			return resume_goroutine(f, go, walk->goroutine);
	} else if (part == GO_SYSTEMSTACK && sp == walk->g0_sp) {
		sp = word_at(walk->goroutine + go->g_sched_sp);
	} else if (part == GO_CALLING_C && !on_goroutine) {
		if (!runtime_is_interrupted(f))
			sp = sp_before_c(go, sp);
		else if (walk->goroutine && walk->g0_sp - sp <= go->saved_g_at + GO_C_CALL_SLACK)
			sp = word_at(walk->goroutine + go->g_sched_sp); /* it is in mid-switch */
		else
			return RUNTIME_UNWIND; /* it may or may not have aligned the stack: guess */
	} else if (part == GO_CALLED_BY_C && (on_goroutine || sp == walk->g0_sp)) {
		/* Its real frame is on g0's stack, and holds the place of the next such frame. */
		sp = walk->g0_sp;
		walk->g0_sp = word_at(sp + GO_OLDER_G0_SP_AT);
	} else if (part == GO_CLONE) {
		/* The new thread is on no stack of the g that it finds. */
		if (sp < word_at(walk->g0 + go->g_stack_lo) || sp >= word_at(walk->g0 + go->g_stack_hi))
			return END_COMPLETE;
	}
	return dtl_go_leave_frame(f, sp);
}
