/*
 * The life of a firing. A provider's program claims a firing, fills in what the clauses need,
 * fires each probe of the site, and lets go:
 *
 *     struct dtl_firing *f = dtl_enter(DTL_HOOK_UPROBE);
 *     if (!f) return 0;
 *     f->arg[0] = ...;
 *     dtl_fire(f, probe, group);
 *     dtl_leave(f);
 *
 * A claim is also the mark of a firing in flight, which the session can wait out.
 */
#ifndef DTL_FIRE_H
#define DTL_FIRE_H

#include "firing.h"

enum dtl_hook {
	DTL_HOOK_UPROBE,
	DTL_HOOK_TRACEPOINT,
	DTL_HOOK_FENTRY,
	DTL_HOOK_SAMPLE,
	DTL_HOOK_TIMER, /* dtl runs this kind and the next itself, so no two generations overlap */
	DTL_HOOK_ONCE, /* BEGIN and END, which run while no other probe does */
};

/* A claim is odd while its firing is in use, and only counts up. Each has a cache line. */
#define DTL_SLOTS 1024
struct dtl_claim {
	u64 count;
	/* These are kept only in a session that has probes which can nest; see nesting.h. */
	u64 signed_count; /* the count for which the next two hold */
	u64 task;
	u64 level; /* of interrupts */
	u64 reach; /* in a CPU's first claim: no firing there has gone further for a free one */
	u64 unused[3];
};

#define DTL_NAME_BYTES 256

/* A row of probe_names: for each field of the probe's name, a key of name_texts. */
struct dtl_probe_names {
	u32 fields[4];
};

/* In fire_support.h. */
DTL_IMPORT(dtl_claim_any, u64 first);
DTL_IMPORT(dtl_owns_hit, u64 hook);
DTL_IMPORT(dtl_count_hit, u64 probe, u64 started);
DTL_IMPORT(dtl_pid_number, u64 pid);

/* The linker leaves the call out unless some unit defines it. */
DTL_IMPORT(dtl_sign_claim, u64 slot);

DTL_INLINE u32 dtl_first_slot(void)
{
	return bpf_get_smp_processor_id() * 4 & (DTL_CONST(firing_slots) - 1);
}

/* Only a session that traces by cgroup or by file has this. In any other, a call gives 0. */
DTL_IMPORT(dtl_is_outside, struct dtl_firing *f);

/* Likewise only a session with -x budget has these; see budget.h. */
DTL_IMPORT(dtl_withholds_trap, u64 unused);
DTL_IMPORT(dtl_withholds, struct dtl_firing *f);
DTL_IMPORT(dtl_charge_clauses, u64 probe, u64 started);

DTL_INLINE u64 *dtl_claim_of(u64 slot)
{
	return &((struct dtl_claim *)DTL_DATA(claims))[slot & (DTL_SLOTS - 1)].count;
}

DTL_INLINE int dtl_try_claim(u64 slot)
{
	u64 *claim = dtl_claim_of(slot);
	u64 idle = DTL_SHARED(*claim) & ~1ull;

	return __sync_val_compare_and_swap(claim, idle, idle + 1) == idle;
}

DTL_INLINE void dtl_release(u64 slot)
{
	/* The firing's writes must be seen first. x86-64 keeps stores in order by itself. */
	u64 *claim = dtl_claim_of(slot);

#ifdef DTL_AARCH64
	__sync_lock_test_and_set(claim, *claim + 1);
#else
	asm volatile("" ::: "memory");
	DTL_SHARED(*claim) = *claim + 1;
#endif
}

/* NULL if nothing is to fire. */
DTL_INLINE struct dtl_firing *dtl_enter(enum dtl_hook hook)
{
	struct dtl_firing *f;
	u32 slot;

	if (hook < DTL_HOOK_TIMER && DTL_CONST(editable) && !dtl_owns_hit(hook))
		return NULL;
	slot = dtl_first_slot();
	if (!dtl_try_claim(slot)) {
		slot = dtl_claim_any(slot);
		if (slot >= DTL_SLOTS)
			return NULL;
	}
	f = bpf_map_lookup_elem(DTL_MAP(firings), &slot);
	/* Claim first, then read `running`: a session that clears it then sees every live claim. */
	if (!f || (hook != DTL_HOOK_ONCE && !DTL_SHARED(DTL_CONTROL->running)) ||
	    (hook == DTL_HOOK_UPROBE && dtl_withholds_trap(0))) {
		dtl_release(slot);
		return NULL;
	}
	f->slot = slot;
	f->hook = hook;
	dtl_sign_claim(slot);
	f->have_regs = f->bystander = f->kernel_depth = f->bad_args = f->error_number = 0;
	f->timestamp = f->walked = f->task = f->cgroup = f->captured = f->goroutine_state = 0;
	return f;
}

DTL_INLINE void dtl_fire(struct dtl_firing *f, u32 probe, u32 group)
{
	u64 started;

	f->probe = probe;
	f->group = group;
	if (dtl_is_outside(f) || dtl_withholds(f))
		return;
	started = DTL_CONST(counting) ? bpf_ktime_get_ns() : 0;
	dtl_dispatch(f);
	if (DTL_CONST(counting)) {
		dtl_count_hit(probe, started);
		dtl_charge_clauses(probe, started);
	}
}

DTL_INLINE void dtl_leave(struct dtl_firing *f)
{
	dtl_release(f->slot);
}

/*
 * The address of the task_struct that the probe is about. It is a number: task storage takes
 * only bpf_get_current_task_btf(), which is the same thread unless f->task is set.
 */
DTL_INLINE u64 dtl_task(struct dtl_firing *f)
{
	return f->task ?: bpf_get_current_task();
}

/* The address of its struct cgroup, in the hierarchy of version 2. */
DTL_INLINE u64 dtl_cgroup_of(u64 task)
{
	u64 set = DTL_KERNEL(u64, task + DTL_OFFSET(task_struct, cgroups));

	return DTL_KERNEL(u64, set + DTL_OFFSET(css_set, dfl_cgrp));
}

/* Ids are those of dtl's own pid namespace, and 0 for a task that cannot be seen from there. */
DTL_INLINE u32 dtl_task_tid(u64 task)
{
	if (!DTL_CONST(nested_pids))
		return DTL_KERNEL(u32, task + DTL_OFFSET(task_struct, pid));
	return dtl_pid_number(DTL_KERNEL(u64, task + DTL_OFFSET(task_struct, thread_pid)));
}

DTL_INLINE u32 dtl_task_pid(u64 task)
{
	if (!DTL_CONST(nested_pids))
		return DTL_KERNEL(u32, task + DTL_OFFSET(task_struct, tgid));
	return dtl_task_tid(DTL_KERNEL(u64, task + DTL_OFFSET(task_struct, group_leader)));
}

DTL_INLINE u32 dtl_tid(struct dtl_firing *f)
{
	if (DTL_CONST(nested_pids) || f->task)
		return dtl_task_tid(dtl_task(f));
	return bpf_get_current_pid_tgid();
}

DTL_INLINE u32 dtl_pid(struct dtl_firing *f)
{
	if (DTL_CONST(nested_pids) || f->task)
		return dtl_task_pid(dtl_task(f));
	return bpf_get_current_pid_tgid() >> 32;
}

DTL_INLINE int dtl_visible(u64 task)
{
	return !DTL_CONST(nested_pids) || dtl_task_pid(task);
}

/* Field 0 to 3 of the firing probe's name: DTL_NAME_BYTES, padded with zeros. Or NULL. */
DTL_INLINE const char *dtl_probe_name(struct dtl_firing *f, u32 field)
{
	u32 probe = f->probe;
	struct dtl_probe_names *names = bpf_map_lookup_elem(DTL_MAP(probe_names), &probe);

	return names ? bpf_map_lookup_elem(DTL_MAP(name_texts), &names->fields[field & 3]) : NULL;
}

#endif
