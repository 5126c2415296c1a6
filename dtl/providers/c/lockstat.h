/*
 * The lockstat provider. These programs run inside the kernel's locking code, so the wait for a spin
 * lock is kept where it needs no lock and no memory: with the CPU, which the waiter cannot leave.
 */
#include "events.h"
#include "nesting.h"

#define PROBE(row) enabled(DTL_MAP(lockstat_probes), row)

/* The flags of contention_begin. A semaphore has none. */
#define LCB_SPIN 1
#define LCB_READ 2
#define LCB_WRITE 4
#define LCB_MUTEX 32

#define RW_WRITER 0
#define RW_READER 1

#define NESTED_SPINS 8

struct spin {
	u64 lock;
	u64 since;
	u64 flags;
};

/* A stack, as an interrupt can spin too. One whose end was missed is written over in time. */
struct spins {
	u64 count;
	struct spin stack[NESTED_SPINS];
};

/* The wait for a mutex goes back and forth between spinning and sleeping. Each turn is a begin. */
struct lock_wait {
	u64 lock;
	u64 since;
	u64 flags;
	u64 spun;
	u64 slept;
};

DTL_INLINE struct spins *own_spins(void)
{
	u32 cpu = bpf_get_smp_processor_id();

	return bpf_map_lookup_elem(DTL_MAP(lock_spins), &cpu);
}

DTL_INLINE struct spin *spin_at(struct spins *spins, u64 number)
{
	return &spins->stack[number & (NESTED_SPINS - 1)];
}

DTL_INLINE struct lock_wait *own_wait(u64 flags)
{
	return bpf_task_storage_get(DTL_MAP(lock_waits), bpf_get_current_task_btf(), NULL, flags);
}

DTL_INLINE void end_turn(struct lock_wait *wait, u64 now)
{
	if (wait->flags & LCB_SPIN)
		wait->spun += now - wait->since;
	else
		wait->slept += now - wait->since;
	wait->since = now;
}

DTL_PROGRAM(dtl_lockstat_begin, u64 *context)
{
	u64 lock = context[0], flags = (u32)context[1], now = bpf_ktime_get_ns();
	struct spins *spins = own_spins();
	struct lock_wait *wait;

	if (!spins || !flags || !current_is_visible())
		return 0;
	if ((flags & (LCB_SPIN | LCB_MUTEX)) == LCB_SPIN) {
		*spin_at(spins, spins->count++) = (struct spin){lock, now, flags};
		return 0;
	}
	if (!(wait = own_wait(BPF_STORAGE_CREATE))) {
		__sync_fetch_and_add(&DTL_CONTROL->busy_drops, 1);
		return 0;
	}
	/* Only a mutex begins twice in one wait, and each time in the other manner. */
	if (wait->lock == lock && flags & LCB_MUTEX && flags != wait->flags)
		end_turn(wait, now);
	else
		*wait = (struct lock_wait){lock, now};
	wait->flags = flags;
	return 0;
}

/* Takes the innermost spin for this lock off the stack. */
DTL_INLINE struct spin *end_spin(struct spins *spins, u64 lock)
{
#pragma unroll
	for (int below = 1; below <= NESTED_SPINS; below++) {
		struct spin *spin = spin_at(spins, spins->count - below);

		if (spin->lock == lock) {
			spin->lock = 0;
			spins->count -= below;
			return spin;
		}
	}
	return NULL;
}

DTL_INLINE void fire_lock(struct dtl_firing *f, void *context, u32 row, u64 value)
{
	struct enabling *probe = PROBE(row);

	if (!probe)
		return;
	set_argument(f, 1, value);
	if (probe->needs & DTL_NEEDS_KERNEL_STACK)
		take_stack_at_tracepoint(f, context, DTL_MAP(tracing_code));
	dtl_fire(f, probe->probe, probe->group);
}

DTL_INLINE struct dtl_firing *begin_lock(u64 lock, u64 flags)
{
	struct dtl_firing *f = dtl_refuse_nested(0) ? NULL : begin_event(DTL_HOOK_TRACEPOINT);

	if (!f)
		return NULL;
	set_argument(f, 0, lock);
	set_argument(f, 2, flags & LCB_READ ? RW_READER : RW_WRITER);
	return f;
}

DTL_PROGRAM(dtl_lockstat_end, u64 *context)
{
	u64 lock = context[0], now = bpf_ktime_get_ns(), spun, slept, flags;
	s64 error = -(s32)context[1];
	struct spins *spins = own_spins();
	struct spin *spin = spins ? end_spin(spins, lock) : NULL;
	struct lock_wait *wait;
	struct dtl_firing *f;

	if (spin) {
		u32 row = spin->flags & (LCB_READ | LCB_WRITE) ? ROW_RW_SPIN : ROW_SPIN_SPIN;

		spun = now - spin->since;
		if (!PROBE(row) || !(f = begin_lock(lock, spin->flags)))
			return 0;
		if (in_interrupt())
			not_the_cause(f);
		fire_lock(f, context, row, spun);
		dtl_leave(f);
		return 0;
	}
	if (!current_is_visible() || !(wait = own_wait(0)) || wait->lock != lock)
		return 0;
	end_turn(wait, now);
	spun = wait->spun, slept = wait->slept, flags = wait->flags;
	wait->lock = 0;
	if (flags & (LCB_READ | LCB_WRITE) ? !PROBE(ROW_RW_BLOCK) :
	    !PROBE(ROW_ADAPTIVE_SPIN) && !PROBE(ROW_ADAPTIVE_BLOCK) && !PROBE(ROW_ADAPTIVE_ACQUIRE_ERROR))
		return 0;
	if (!(f = begin_lock(lock, flags)))
		return 0;
	if (flags & (LCB_READ | LCB_WRITE)) {
		fire_lock(f, context, ROW_RW_BLOCK, slept);
	} else {
		if (spun)
			fire_lock(f, context, ROW_ADAPTIVE_SPIN, spun);
		if (slept)
			fire_lock(f, context, ROW_ADAPTIVE_BLOCK, slept);
		if (error)
			fire_lock(f, context, ROW_ADAPTIVE_ACQUIRE_ERROR, error);
	}
	dtl_leave(f);
	return 0;
}
