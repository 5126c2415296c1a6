/*
 * Watchpoints. A thread has few debug registers, so two generations cannot each have their own.
 * The perf events therefore run dtl_watch_trap for as long as they last, and that passes each hit
 * on to the dtl_watch of whichever generation is live.
 */
#include "events.h"

#define WATCH_PROGRAMS 64 /* by generation, modulo this */
#define WATCH_SLOTS 16 /* by key, modulo this */
#define ATTR_SIG_DATA 120 /* in struct perf_event_attr */
#define SCATTER 0x9e3779b97f4a7c15

DTL_HELPER(12, long, bpf_tail_call, void *context, void *programs, u32 index);
DTL_IMPORT(dtl_mapping_at, struct dtl_firing *f, u64 address);

/* By key, for as long as the watchpoint is set. */
struct watched {
	u64 address;
	u64 size;
	u64 value; /* as it was last seen */
	u64 traps; /* to compare with the kernel's count */
	u64 loader; /* the loader's code, while that has yet to set the variable up */
	u64 loader_size;
};

/* By key, for one generation. */
struct watch_probe {
	u32 probe;
	u32 group;
	u32 left; /* shifts that cut the value out of its word */
	u32 right;
	u64 is_signed;
	u64 data; /* of a library: an address in its data, and the size of its file */
	u64 file_size;
};

struct watching_thread {
	u64 key, address, now, before, unread; /* of the hit at hand */
	struct {
		u64 registers; /* their hash */
		u64 tag; /* of the event that came first */
	} last[WATCH_SLOTS];
};

/* A new thread's event gets no cookie, but it does get its parent's attributes. */
DTL_INLINE u64 tag_of(u64 *context)
{
	u64 event = DTL_KERNEL(u64, (u64)context + DTL_OFFSET(bpf_perf_event_data_kern, event));

	return DTL_KERNEL(u64, event + DTL_OFFSET(perf_event, attr) + ATTR_SIG_DATA);
}

/*
 * One access can trip several events of a watchpoint: the parts of an unaligned variable, or an
 * inherited event and one that dtl opened, not knowing. They all see the same registers.
 */
DTL_INLINE int is_repeat(struct watching_thread *thread, u64 *context, u64 tag)
{
	u64 hash = (u32)tag, slot = tag % WATCH_SLOTS;

#pragma unroll
	for (int n = 0; n < DTL_REGS; n++) {
		hash = (hash ^ hash >> 32 ^ DTL_SHARED(context[n])) * SCATTER;
		DTL_OPAQUE(hash);
	}
	if (thread->last[slot].registers == hash && thread->last[slot].tag != tag)
		return 1;
	thread->last[slot].registers = hash;
	thread->last[slot].tag = tag;
	return 0;
}

DTL_INLINE struct watching_thread *watching_thread(u64 flags)
{
	return bpf_task_storage_get(DTL_MAP(watching_threads), bpf_get_current_task_btf(), NULL, flags);
}

DTL_PROGRAM(dtl_watch_trap, u64 *context)
{
	u64 tag = tag_of(context);
	u32 key = tag;
	struct watched *it = bpf_map_lookup_elem(DTL_MAP(watched), &key);
	struct watching_thread *thread = watching_thread(BPF_STORAGE_CREATE);

	if (!it || !thread)
		return 0;
	__sync_fetch_and_add(&it->traps, 1);
	if (is_repeat(thread, context, tag))
		return 0;
	thread->key = key;
	thread->address = it->address;
	thread->now = 0;
	thread->unread = bpf_probe_read_user(&thread->now, ((it->size - 1) & 7) + 1, it->address);
#ifdef DTL_AARCH64
	thread->before = thread->now; /* the trap comes before the access */
#else
	thread->before = thread->unread ? it->value : __sync_lock_test_and_set(&it->value, thread->now);
#endif
	if (context[DTL_REG_PC] - it->loader < it->loader_size)
		return 0;
	if (it->loader_size)
		it->loader_size = 0;
	bpf_tail_call(context, DTL_MAP(watch_programs), DTL_CONTROL->generation % WATCH_PROGRAMS);
	return 0;
}

DTL_INLINE u64 cut_out(struct watch_probe *probe, u64 word)
{
	word <<= probe->left & 63;
	return probe->is_signed ? (s64)word >> (probe->right & 63) : word >> (probe->right & 63);
}

/* After dlclose, something else can come to lie at the variable's address. */
DTL_INLINE int is_unloaded(struct dtl_firing *f, struct watch_probe *probe)
{
	u64 at;

	if (!probe->data)
		return 0;
	at = DTL_KERNEL(u64, dtl_mapping_at(f, probe->data) + DTL_OFFSET(vm_area_struct, vm_file));
	at = DTL_KERNEL(u64, at + DTL_OFFSET(file, f_inode));
	return DTL_KERNEL(u64, at + DTL_OFFSET(inode, i_size)) != probe->file_size;
}

/* x86-64 traps after the access, so the stack is to start just before the address in the PC. */
DTL_INLINE void take_registers_of_access(struct dtl_firing *f, struct watching_thread *thread)
{
	dtl_load_regs(f);
#ifndef DTL_AARCH64
	struct __attribute__((packed)) { u16 opcode; s32 distance; } call;
	u64 back;

	if (f->regs[DTL_REG_PC] != thread->now) {
		f->have_regs = DTL_REGS_AFTER_ACCESS;
		return;
	}
	/* It went where the variable points. If that was `call *variable(%rip)`, step back out. */
	if (bpf_probe_read_user(&back, sizeof(back), f->regs[DTL_REG_SP]) ||
	    bpf_probe_read_user(&call, sizeof(call), back - sizeof(call)) ||
	    call.opcode != 0x15ff || back + call.distance != thread->address)
		return;
	f->regs[DTL_REG_PC] = back;
	f->regs[DTL_REG_SP] += sizeof(back);
	f->have_regs = DTL_REGS_AFTER_ACCESS;
#endif
}

DTL_PROGRAM(dtl_watch, u64 *context)
{
	struct watching_thread *thread = watching_thread(0);
	struct watch_probe *probe;
	struct dtl_firing *f;

	if (!thread || !(probe = bpf_map_lookup_elem(DTL_MAP(watch_probes), &thread->key)))
		return 0;
	if (!(f = begin_event(DTL_HOOK_TIMER))) /* as there, the generation has been chosen */
		return 0;
	if (!is_unloaded(f, probe)) {
		set_argument(f, 0, cut_out(probe, thread->now));
		set_argument(f, 1, cut_out(probe, thread->before));
		set_argument(f, 2, thread->address);
#ifdef DTL_AARCH64
		f->bad_args = (thread->unread ? 3 : 1) * (1 + (1 << DTL_BAD_TYPED));
#else
		f->bad_args = (thread->unread ? 1 : 0) * (1 + (1 << DTL_BAD_TYPED));
#endif
		take_registers_of_access(f, thread);
		dtl_fire(f, probe->probe, probe->group);
	}
	dtl_leave(f);
	return 0;
}
