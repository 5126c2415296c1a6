/* The programs of `dtl stacks`. visit.h explains why there are two. dtl/live/census.py runs them. */
#include "lock_waits.h"
#include "runtime.h"
#include "self.h"
#include "visit.h"

#define NAME_OF_THREAD_BYTES 16
#define ZOMBIE 0x10000000 /* a state of dtl's own, above all of the kernel's */

struct seen_thread {
	u64 round;
	u64 mark; /* as in struct visit */
	u64 stack;
	u64 pid_namespace, thread_pointer;
	u64 exit_word; /* that the kernel clears when the thread ends, and pthread_join waits on */
	u64 goid;
	u32 pid, tid;
	u32 own_tid; /* in its own namespace */
	u32 state;
	s32 call;
	u32 is_32_bit;
	char name[NAME_OF_THREAD_BYTES];
	struct lock_wait wait;
};

#define G_BYTES 512 /* more than the members that are read take */
#define GOROUTINES_AT_ONCE 2048
#define NOT_SEEN 0xffffffff
#define G_RUNNING 2
#define G_DEAD 6
#define G_BEING_SCANNED 0x1000 /* the collector adds it to any status */

/* Offsets in Go's `g`. */
struct g_layout {
	u64 size;
	u64 itself, status, goid, reason, turns, creator, start;
	u64 sp, pc, fp, link, syscall_sp, syscall_pc;
};

/* Python gives `g`, and a status of NOT_SEEN. That stays if the goroutine would not keep still. */
struct seen_goroutine {
	u64 g, goid, stack, creator;
	u32 status, reason;
};

struct census {
	u64 frames;
	u64 goroutines; /* how many to look at; with 0 it is the thread that is looked at */
	struct g_layout layout;
	struct seen_thread thread;
	u8 before[G_BYTES + 8], after[G_BYTES + 8];
	struct seen_goroutine rows[GOROUTINES_AT_ONCE];
};

#define CENSUS ((struct census *)DTL_DATA(census))
#define G(type, copy, member) (*(type *)(CENSUS->copy + (CENSUS->layout.member & (G_BYTES - 1))))

DTL_IMPORT(dtl_see_thread, struct dtl_firing *f);
DTL_IMPORT(dtl_take_goroutine_registers, struct dtl_firing *f);

DTL_FUNCTION(dtl_see_thread, struct dtl_firing *f)
{
	struct seen_thread *thread = &CENSUS->thread;
	u64 task = bpf_get_current_task(), id;

	if (!f)
		return 0;
	thread->round = VISIT->round;
	thread->pid = dtl_pid(f);
	thread->tid = dtl_tid(f);
	id = DTL_KERNEL(u64, task + DTL_OFFSET(task_struct, thread_pid));
	id += DTL_OFFSET(pid, numbers) +
	      DTL_KERNEL(u32, id + DTL_OFFSET(pid, level)) * DTL_SIZEOF(upid);
	thread->own_tid = DTL_KERNEL(u32, id + DTL_OFFSET(upid, nr));
	thread->pid_namespace = DTL_KERNEL(u64, id + DTL_OFFSET(upid, ns));
	thread->thread_pointer = runtime_thread_pointer();
	thread->exit_word = DTL_KERNEL(u64, task + DTL_OFFSET(task_struct, clear_child_tid));
	thread->state = DTL_KERNEL(u32, task + DTL_OFFSET(task_struct, __state));
	if (DTL_KERNEL(u32, task + DTL_OFFSET(task_struct, exit_state)))
		thread->state = ZOMBIE;
	thread->call = syscall_number(current_regs());
	thread->is_32_bit = in_32_bit_syscall();
	bpf_probe_read_kernel(thread->name, sizeof(thread->name), task + DTL_OFFSET(task_struct, comm));
	dtl_find_lock_wait();
	thread->wait = LOCK_SEARCH->wait;
	thread->goid = dtl_goroutine_state(f) & DTL_HAS_GOID ? f->goroutine.goid : 0;
	return 0;
}

DTL_INLINE void keep_thread(void)
{
	struct seen_thread *thread = &CENSUS->thread;

	if (bpf_map_update_elem(DTL_MAP(seen_threads), &thread->tid, thread, BPF_ANY))
		__sync_fetch_and_add(&DTL_CONTROL->busy_drops, 1);
}

/* A goroutine that is not running has left its place in its `g`, as Go's own traces rely on. */
DTL_FUNCTION(dtl_take_goroutine_registers, struct dtl_firing *f)
{
	u64 in_call = G(u64, before, syscall_sp);

	if (!f)
		return 0;
	bpf_probe_read_kernel(f->regs, sizeof(f->regs), 0); /* which fails, and leaves zeros */
	f->regs[DTL_REG_SP] = in_call ?: G(u64, before, sp);
	f->regs[DTL_REG_PC] = in_call ? G(u64, before, syscall_pc) : G(u64, before, pc);
	f->regs[DTL_REG_FP] = G(u64, before, fp);
#ifdef DTL_AARCH64
	f->regs[DTL_REG_LR] = G(u64, before, link);
#else
	/* Unless it has yet to start, it is in a call, which take_registers() knows by this sign. */
	if (f->regs[DTL_REG_PC] != G(u64, before, start))
		f->regs[PT_CX] = f->regs[DTL_REG_PC];
#endif
	f->have_regs = 1;
	f->walked = walk_of(f)->mark = 0;
	return 0;
}

/* `turns` counts how often it has stopped running, and the collector changes `sp` as it moves it. */
DTL_INLINE int has_kept_still(void)
{
	return !((G(u32, before, status) ^ G(u32, after, status)) & ~G_BEING_SCANNED) &&
	       G(u8, before, turns) == G(u8, after, turns) && G(u64, before, sp) == G(u64, after, sp) &&
	       G(u64, before, pc) == G(u64, after, pc) && G(u64, before, goid) == G(u64, after, goid);
}

DTL_INLINE long read_g(u8 *to, u64 g)
{
	return DTL_READ_USER(to, CENSUS->layout.size & (G_BYTES - 1), g);
}

DTL_STATIC(dtl_see_goroutine, u64 n, struct dtl_firing **firing)
{
	struct seen_goroutine *row = &CENSUS->rows[n & (GOROUTINES_AT_ONCE - 1)];
	u32 status;

	if (read_g(CENSUS->before, row->g))
		return 0;
	status = G(u32, before, status) & ~G_BEING_SCANNED;
	row->goid = G(u64, before, goid);
	row->creator = G(u64, before, creator);
	row->reason = G(u8, before, reason);
	if (G(u64, before, itself) != row->g)
		status = G_DEAD; /* it has never been used */
	if (status != G_DEAD && status != G_RUNNING) {
		dtl_take_goroutine_registers(*firing);
		row->stack = dtl_ustack(*firing, CENSUS->frames);
		if (read_g(CENSUS->after, row->g) || !has_kept_still())
			return 0;
	}
	row->status = status;
	return 0;
}

DTL_PROGRAM(dtl_dump, u64 *context)
{
	struct dtl_firing *f, *firing;

	if (!begin_visit(context) || hand_back(context) || !(f = dtl_enter(DTL_HOOK_ONCE)))
		return 0;
	if (DTL_CONST(meets_go) && CENSUS->goroutines) {
		firing = f;
		bpf_loop(CENSUS->goroutines, DTL_CALLBACK(dtl_see_goroutine), &firing, 0);
	} else {
		CENSUS->thread.mark = walk_of(f)->mark = VISIT->mark;
		dtl_see_thread(f);
		CENSUS->thread.stack = dtl_jstack(f, CENSUS->frames);
		if (!hand_back(context)) {
			if (has_run(context))
				CENSUS->thread.mark = ON_CPU;
			keep_thread();
		}
	}
	dtl_leave(f);
	return 0;
}

DTL_PROGRAM(dtl_dump_running, u64 *context)
{
	struct dtl_firing *f;

	if (!is_awaited(context) || !(f = dtl_enter(DTL_HOOK_ONCE)))
		return 0;
	CENSUS->thread.mark = ON_CPU;
	dtl_see_thread(f);
	CENSUS->thread.stack = dtl_jstack(f, CENSUS->frames);
	keep_thread();
	dtl_leave(f);
	return 1;
}
