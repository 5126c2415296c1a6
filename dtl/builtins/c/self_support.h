/* The routines of self.h. dtl/binary/go_runtime.py explains Go's `g` and `m`. */
#include "record.h"
#include "self.h"
#include "task.h"

#ifdef DTL_AARCH64
#define NR_EXIT_GROUP 94
#define G_PLACE 28 /* in struct pt_regs: Go keeps its g in x28 */
#else
#define NR_EXIT_GROUP 231
#endif

DTL_INLINE u64 memory_of(u64 task)
{
	return DTL_KERNEL(u64, task + DTL_OFFSET(task_struct, mm));
}

_Static_assert(DTL_EXEC_BITS == 8, "a count of execs is a u8");

DTL_INLINE u8 execs_of(u64 task)
{
	return DTL_KERNEL(u8, task + DTL_OFFSET(task_struct, self_exec_id));
}

/* A word of the Go runtime's. One that is swapped out gives 0, and counts as a drop. */
DTL_INLINE u64 runtime_word(u64 address)
{
	u64 word;

	if (!DTL_READ_USER(&word, sizeof(word), address))
		return word;
	dtl_drop(DTL_DROP_DYNAMIC);
	return 0;
}

/* The thread's current g, or 0 if it has none, as before the runtime starts and in C's threads. */
DTL_INLINE u64 current_g(struct dtl_go_process *go)
{
	u64 word = go->tls_offset, base = dtl_thread_pointer(bpf_get_current_task());

	if (go->tls_slot && DTL_READ_USER(&word, sizeof(word), go->tls_slot))
		return 0;
	if (word && base)
		return runtime_word(base + word);
#ifdef DTL_AARCH64
	/* Code that is not Go's may have anything in the register, but a g's m has a g0 that knows it. */
	u64 g = DTL_KERNEL(u64, current_regs() + 8 * G_PLACE);

	if (DTL_READ_USER(&base, 8, g + go->g_m) || DTL_READ_USER(&word, 8, base))
		return 0;
	return !DTL_READ_USER(&word, 8, word + go->g_m) && word == base ? g : 0;
#else
	return 0;
#endif
}

/* The running process's row, unless the process has since become another program. */
DTL_INLINE struct dtl_go_process *go_process(struct dtl_firing *f)
{
	u64 task = bpf_get_current_task(), memory;
	u32 pid = f->goroutine.id = dtl_task_pid(task);
	struct dtl_go_process *go = bpf_map_lookup_elem(DTL_MAP(go_processes), &pid);

	if (!go || !(memory = memory_of(task)))
		return NULL;
	f->goroutine.serial = go->serial | execs_of(task);
	task = DTL_KERNEL(u64, memory + DTL_OFFSET(mm_struct, end_code));
	task -= DTL_KERNEL(u64, memory + DTL_OFFSET(mm_struct, start_code));
	return task == go->code_bytes ? go : NULL;
}

/*
 * On its own stack or in a signal handler, a thread still works for the goroutine `m.curg`.
 * A goroutine with no start is lent to one of C's threads for a call into Go. That thread keeps its
 * variables, so that its C functions see the same ones before and after the call.
 */
DTL_INLINE u64 read_goroutine(struct dtl_firing *f)
{
	struct dtl_go_process *go = go_process(f);
	u64 at;

	if (!go || !(at = current_g(go)) || !(at = runtime_word(at + go->g_m)))
		return 0;
	if (!(f->goroutine.g = runtime_word(at + go->m_curg)))
		return 0;
	if (!(f->goroutine.goid = runtime_word(f->goroutine.g + go->g_goid)))
		return 0;
	return DTL_HAS_GOID | (runtime_word(f->goroutine.g + go->g_startpc) ? DTL_HAS_SELF : 0);
}

/*
 * exec and exit take a goroutine away in the middle of its system call. Its thread then inherits
 * the variables, just as a thread keeps its own through an exec.
 */
DTL_INLINE void bequeath(struct dtl_firing *f)
{
	s64 call = syscall_number(current_regs());
	u64 is_last = is_exec(call) || call == NR_EXIT_GROUP;
	struct dtl_owner *heir = (void *)dtl_thread(DTL_MAP(goroutine_heirs), is_last);

	if (heir) {
		*heir = f->goroutine;
		heir->goid *= is_last;
	}
}

DTL_INLINE u64 inherit(struct dtl_firing *f)
{
	struct dtl_owner *heir = (void *)dtl_thread(DTL_MAP(goroutine_heirs), 0);
	u64 task = bpf_get_current_task();

	if (!heir || !heir->goid || (memory_of(task) && (u8)heir->serial == execs_of(task)))
		return 0;
	f->goroutine = *heir;
	return DTL_HAS_SELF;
}

/* Fills f->goroutine, once a firing, and gives its state. */
DTL_FUNCTION(dtl_find_goroutine, struct dtl_firing *f)
{
	if (!f)
		return 0;
	if (f->goroutine_state)
		return f->goroutine_state;
	f->goroutine_state = DTL_LOOKED | read_goroutine(f);
	DTL_FORGET();
	if (f->goroutine_state & DTL_HAS_SELF)
		bequeath(f);
	else if (f->goroutine_state == DTL_LOOKED)
		f->goroutine_state |= inherit(f);
	return f->goroutine_state;
}

/* Fills f->owner. A thread gets its number only if `create` is set. */
DTL_FUNCTION(dtl_find_owner, struct dtl_firing *f, u64 follows_goroutines, u64 create)
{
	u64 *number, *count = &((struct dtl_shared *)DTL_DATA(shared))->threads;

	if (!f)
		return 0;
	if (follows_goroutines && dtl_goroutine_state(f) & DTL_HAS_SELF) {
		f->owner = f->goroutine;
		return 0;
	}
	f->owner = (struct dtl_owner){0};
	if (!(number = (u64 *)dtl_thread(DTL_MAP(thread_numbers), create != 0)))
		return 0;
	if (!*number)
		*number = (__sync_fetch_and_add(count, 1) + 1) << 32 | dtl_task_tid(bpf_get_current_task());
	f->owner.id = *number;
	f->owner.serial = *number >> 32;
	return 0;
}
