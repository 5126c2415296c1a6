/*
 * The wall probes. visit.h explains their two programs. dtl/providers/wall.py defines WALKS.
 *
 * What a clause has done cannot be undone. So the stack that it is likely to want is walked before it
 * runs, while a thread that wakes in the meantime can still be handed back. A thread that has not run
 * since its last visit keeps the stack that it had then, which is what makes sleeping threads cheap.
 */
#include "events.h"
#include "lock_waits.h"
#include "visit.h"
#include "walk_state.h"

enum { WALKS_NONE, WALKS_MACHINE_FRAMES, WALKS_ALL_FRAMES };
enum { VALUE_LOCK };

#define NEEDS_KERNEL_FRAMES (DTL_NEEDS_ARG(0) | DTL_NEEDS_TYPED | DTL_NEEDS_KERNEL_STACK)
#define NEEDS_REGISTERS (DTL_NEEDS_ARG(1) | DTL_NEEDS_TYPED | DTL_NEEDS_REGISTERS)
#define INTERRUPT_FRAMES 32 /* more than lie between an interrupt's entry and this program */
#define FIRST_REWALK 16

DTL_HELPER(141, long, bpf_get_task_stack, void *task, void *to, u32 size, u64 flags);

/* Python writes all but the last before each round. */
struct wall_round {
	struct enabling probe;
	u64 is_last; /* the probes have stopped */
	u64 walked; /* the latest walk that a clause has asked for */
};

#define ROUND ((struct wall_round *)DTL_DATA(wall_round))

DTL_INLINE struct dtl_firing *begin_wall(void)
{
	struct dtl_firing *f = begin_event(ROUND->is_last ? DTL_HOOK_ONCE : DTL_HOOK_TIMER);

	if (!f)
		return NULL;
	if (ROUND->is_last)
		f->timestamp = DTL_CONTROL->stopped_at;
	if (ROUND->probe.needs & NEEDS_REGISTERS) {
		dtl_load_regs(f);
		set_argument(f, 1, f->regs[DTL_REG_PC]);
	}
	offer(f, &ROUND->probe, VALUE_LOCK, dtl_find_lock_wait());
	return f;
}

DTL_INLINE void fire_wall(struct dtl_firing *f)
{
	set_argument(f, 0, f->kernel_depth ? f->kernel_stack[0] : 0);
	dtl_fire(f, ROUND->probe.probe, ROUND->probe.group);
}

/* A stack may lack what dtl had yet to learn of a process, so it is walked again, ever more seldom. */
DTL_INLINE int is_current(struct visited *visited)
{
	u64 searches = DTL_SHARED(DTL_CONTROL->searches);

	/* No search for handles sees this one, so its stack may have been freed. */
	if (visited->searches != searches)
		visited->mark = ON_CPU;
	visited->searches = searches;
	if (visited->mark != VISIT->mark || visited->mark == ON_CPU)
		return 0;
	visited->reuses++;
	return visited->reuses < FIRST_REWALK || visited->reuses & (visited->reuses - 1);
}

DTL_INLINE void walk_ahead(struct dtl_firing *f, struct visited *visited)
{
	u64 walked = visited->mark ? visited->walked : ROUND->walked;

	walk_of(f)->mark = VISIT->mark;
	walk_of(f)->dropped = 0;
	if (!walked || !(ROUND->probe.needs & DTL_NEEDS_USER_STACK))
		return;
	if (is_current(visited)) {
		f->walked = walked;
		walk_of(f)->id = visited->stack;
	} else if (WALKS == WALKS_ALL_FRAMES && walked >> 32 == WALK_ALL_FRAMES) {
		dtl_jstack(f, (u32)walked);
	} else if (WALKS) {
		dtl_ustack(f, (u32)walked);
	}
}

DTL_INLINE void remember_walk(struct dtl_firing *f, struct visited *visited)
{
	if (visited->mark != VISIT->mark)
		visited->reuses = 0;
	visited->mark = VISIT->mark;
	visited->walked = walk_of(f)->dropped ? 0 : f->walked;
	visited->stack = walk_of(f)->id;
	if (f->walked)
		ROUND->walked = f->walked;
}

DTL_PROGRAM(dtl_wall, u64 *context)
{
	struct visited *visited = begin_visit(context);
	void *task = (void *)context[1];
	struct dtl_firing *f;

	if (!visited || !task || TASK_MEMBER(u32, task, DTL_OFFSET(task_struct, exit_state)))
		return 0;
	if (hand_back(context) || !(f = begin_wall()))
		return 0;
	if (ROUND->probe.needs & NEEDS_KERNEL_FRAMES) {
		long bytes = bpf_get_task_stack(task, f->kernel_stack, sizeof(f->kernel_stack), 0);

		f->kernel_depth = bytes > 0 ? (u64)bytes / 8 : 0;
	}
	walk_ahead(f, visited);
	if (!hand_back(context)) {
		if (has_run(context)) {
			f->kernel_depth = 0;
			f->bad_args = 3 | 3 << DTL_BAD_TYPED;
		}
		fire_wall(f);
		if (ROUND->probe.needs & DTL_NEEDS_USER_STACK)
			remember_walk(f, visited);
	}
	dtl_leave(f);
	return 0;
}

DTL_STATIC(dtl_seek_interrupt, u64 n, struct dtl_firing **firing)
{
	DTL_OPAQUE(n);
	return n >= INTERRUPT_FRAMES ||
	       (*firing)->kernel_stack[n] - DTL_CONST(entry_code) < DTL_CONST(entry_code_bytes);
}

/* The kernel's frames that lie beyond the interrupt. There are none if it came in user code. */
DTL_INLINE void take_interrupted_stack(struct dtl_firing *f, void *context)
{
	struct dtl_firing *firing = f;
	u64 own;

	take_kernel_stack(f, context, 0);
	own = bpf_loop(f->kernel_depth, DTL_CALLBACK(dtl_seek_interrupt), &firing, 0);
	if (own > INTERRUPT_FRAMES || !DTL_CONST(entry_code))
		f->bad_args = 1 | 1 << DTL_BAD_TYPED;
	else if (own == f->kernel_depth)
		f->kernel_depth = 0;
	else
		take_kernel_stack(f, context, own);
}

DTL_PROGRAM(dtl_wall_running, u64 *context)
{
	struct dtl_firing *f;

	if (!is_awaited(context))
		return 0;
	if (!(f = begin_wall()))
		return 1;
	if (ROUND->probe.needs & NEEDS_KERNEL_FRAMES)
		take_interrupted_stack(f, context);
	fire_wall(f);
	dtl_leave(f);
	return 1;
}
