/*
 * The plockstat provider. uprobe.h's steps find the entries and returns of the C library's functions.
 * Where they would fire a pid probe, f->probe is the function's role, and f->group numbers the
 * process's rows in plockstat_probes. A thread blocks when it calls futex on the lock that it wants.
 *
 * As in uprobe.h, no function may use more than 48 bytes of stack.
 */
#include "events.h"
#include "uprobe_steps.h"

enum lock_row {
	ROW_MUTEX_BLOCKED, ROW_RW_BLOCKED, /* a read-write lock's row is the odd one of each pair */
	ROW_MUTEX_ACQUIRE, ROW_RW_ACQUIRE,
	ROW_MUTEX_ERROR, ROW_RW_ERROR,
	ROW_MUTEX_RELEASE, ROW_RW_RELEASE,
	ROW_MUTEX_BLOCK, ROW_RW_BLOCK,
	LOCK_ROWS,
};

#define NO_ROW LOCK_ROWS

enum lock_call {
	CALL_MUTEX_LOCK, CALL_MUTEX_UNLOCK, CALL_COND_WAIT, CALL_READ_LOCK, CALL_WRITE_LOCK,
	CALL_RW_UNLOCK,
};

/* A role is a kind of call, these bits, and a number that no other function has. */
#define ROLE_KIND 7
#define ROLE_RETURNS 8
#define ROLE_FOLLOWED 16 /* the function's return has a probe too */
#define ROLE_GLIBC 32
#define ROLE_SERIAL_AT 6

#define EBUSY 16
#define EOWNERDEAD 130
#define ENOTRECOVERABLE 131

#ifdef DTL_AARCH64
#define NR_FUTEX 98
#else
#define NR_FUTEX 202
#endif
#define FUTEX_COMMAND 0x7f
#define FUTEX_SLEEPS (1 << 0 | 1 << 6 | 1 << 9 | 1 << 13) /* WAIT, LOCK_PI, WAIT_BITSET, LOCK_PI2 */

/* The sizes of pthread_mutex_t and pthread_rwlock_t, and where glibc keeps what in them. */
#define MUTEX_BYTES 40
#define RWLOCK_BYTES 56
#define MUTEX_COUNT 4
#define MUTEX_OWNER 8
#define MUTEX_KIND 16
#define RWLOCK_WRITER 24
#define RECURSIVE 1
#define CHECKS_ERRORS 2
#define INCONSISTENT 0x7fffffff /* as the owner of a robust mutex */

#define NESTED_CALLS 4 /* a signal's handler may take locks too */
#define TURN_FIRES (1ull << 63)
#define MOST_LOCK_TURNS 64

struct lock_enabling {
	u32 probe;
	u32 group;
};

struct lock_call_state {
	u64 lock;
	u64 sp;
	u32 role;
	u32 table;
	u64 blocked;
};

/* The calls that a thread is in, the outermost first. */
struct lock_calls {
	u64 depth;
	struct lock_call_state calls[NESTED_CALLS];
};

/* What is yet to fire at this place. It lies in the firing's notes. */
struct lock_event {
	u64 first_row; /* `blocked` comes before `acquire` or `error` */
	u64 row;
	u64 table;
	u64 lock;
	u64 is_write;
	u64 is_nested;
	u64 error;
	u64 word;
};

#define EVENT(f) ((struct lock_event *)(f)->notes)
#define LOCK_WORD(f, offset) \
	(EVENT(f)->word = 0, DTL_READ_USER(&EVENT(f)->word, 4, EVENT(f)->lock + (offset)), EVENT(f)->word)

DTL_IMPORT(dtl_uprobe_step, struct dtl_firing *f, u64 turn);

DTL_INLINE struct lock_calls *own_calls(u64 flags)
{
	return bpf_task_storage_get(DTL_MAP(lock_calls), bpf_get_current_task_btf(), NULL, flags);
}

DTL_INLINE struct lock_call_state *innermost(struct lock_calls *thread)
{
	return thread && thread->depth ? &thread->calls[(thread->depth - 1) & (NESTED_CALLS - 1)] : NULL;
}

DTL_INLINE int is_rw(u64 role)
{
	return (role & ROLE_KIND) >= CALL_READ_LOCK;
}

DTL_INLINE void set_event(struct dtl_firing *f, u64 role, u64 table, u64 lock)
{
	*EVENT(f) = (struct lock_event){NO_ROW, NO_ROW, table, lock, (role & ROLE_KIND) == CALL_WRITE_LOCK};
}

/* As the thread itself knows it, which is what glibc writes into a mutex. */
DTL_INLINE u32 own_tid(void)
{
	u64 pid = DTL_KERNEL(u64, bpf_get_current_task() + DTL_OFFSET(task_struct, thread_pid));
	u64 level = DTL_KERNEL(u32, pid + DTL_OFFSET(pid, level));

	return DTL_KERNEL(u32, pid + DTL_OFFSET(pid, numbers) + level * DTL_SIZEOF(upid) +
				       DTL_OFFSET(upid, nr));
}

/* A release fires while the lock is still held, so it has to foresee a refusal. */
DTL_IMPORT(dtl_lock_releasing, struct dtl_firing *f, u64 role);
DTL_FUNCTION(dtl_lock_releasing, struct dtl_firing *f, u64 role)
{
	u64 kind, owner;

	if (!f)
		return 0;
	EVENT(f)->row = ROW_MUTEX_RELEASE + is_rw(role);
	if (!(role & ROLE_GLIBC))
		return 0;
	if (is_rw(role)) {
		EVENT(f)->is_write = !!LOCK_WORD(f, RWLOCK_WRITER);
		return 0;
	}
	kind = LOCK_WORD(f, MUTEX_KIND) & 3;
	if (kind != RECURSIVE && kind != CHECKS_ERRORS)
		return 0;
	EVENT(f)->is_nested = kind == RECURSIVE && LOCK_WORD(f, MUTEX_COUNT) > 1;
	owner = LOCK_WORD(f, MUTEX_OWNER);
	if (owner != INCONSISTENT && owner != own_tid())
		EVENT(f)->row = NO_ROW;
	return 0;
}

DTL_IMPORT(dtl_lock_entered, struct dtl_firing *f);
DTL_FUNCTION(dtl_lock_entered, struct dtl_firing *f)
{
	struct lock_calls *thread = own_calls(BPF_STORAGE_CREATE);
	struct lock_call_state *call;
	u64 role, kind;

	if (!f)
		return 0;
	role = f->probe, kind = role & ROLE_KIND;
	set_event(f, role, f->group, kind == CALL_COND_WAIT ? f->arg[1] : f->arg[0]);
	if (!thread) {
		__sync_fetch_and_add(&DTL_CONTROL->busy_drops, 1);
		return 0;
	}
	/* After a tail jump, this function carries on with the same wait. */
	call = innermost(thread);
	EVENT(f)->word = call && call->sp == f->regs[DTL_REG_SP] && call->lock == EVENT(f)->lock &&
			 call->blocked;
	/* A call whose frame is gone was left by a tail jump, a longjmp or a cancellation. */
#pragma unroll
	for (int n = 0; n < NESTED_CALLS; n++)
		if ((call = innermost(thread)) && call->sp <= f->regs[DTL_REG_SP])
			thread->depth--;
	/* One of the library's functions may do its work by calling another. */
	if ((call = innermost(thread)) && call->lock == EVENT(f)->lock)
		return 0;
	if (role & ROLE_FOLLOWED) {
		thread->depth++;
		if ((call = innermost(thread)))
			*call = (struct lock_call_state){EVENT(f)->lock, f->regs[DTL_REG_SP], role,
							 f->group, EVENT(f)->word};
	}
	if (kind == CALL_MUTEX_UNLOCK || kind == CALL_COND_WAIT || kind == CALL_RW_UNLOCK)
		dtl_lock_releasing(f, role);
	/* A wait for a condition that cannot give up its mutex does not take it back either. */
	if (kind == CALL_COND_WAIT && EVENT(f)->row == NO_ROW && role & ROLE_FOLLOWED)
		thread->depth--;
	return 0;
}

DTL_IMPORT(dtl_lock_returned, struct dtl_firing *f);
DTL_FUNCTION(dtl_lock_returned, struct dtl_firing *f)
{
	struct lock_calls *thread = own_calls(0);
	struct lock_call_state *call = innermost(thread);
	u64 role, error;

	if (!f)
		return 0;
	role = f->probe & ~ROLE_RETURNS, error = (u32)f->arg[1];
	EVENT(f)->first_row = EVENT(f)->row = NO_ROW;
	if (!thread || !call || call->role != role)
		return 0;
	thread->depth--;
	if (!RESULT_IS_KNOWN(f))
		return 0;
	set_event(f, role, call->table, call->lock);
	/* After a timeout too, a wait for a condition has its mutex. So has an heir of a dead owner. */
	if (error == EOWNERDEAD || ((role & ROLE_KIND) == CALL_COND_WAIT && error != ENOTRECOVERABLE))
		error = 0;
	if (call->blocked)
		EVENT(f)->first_row = ROW_MUTEX_BLOCKED + is_rw(role);
	if (!error && (role & ROLE_KIND) != CALL_MUTEX_UNLOCK)
		EVENT(f)->row = ROW_MUTEX_ACQUIRE + is_rw(role);
	if (error && error != EBUSY)
		EVENT(f)->row = ROW_MUTEX_ERROR + is_rw(role);
	EVENT(f)->error = error;
	if (!error && role & ROLE_GLIBC && !is_rw(role) && (LOCK_WORD(f, MUTEX_KIND) & 3) == RECURSIVE)
		EVENT(f)->is_nested = LOCK_WORD(f, MUTEX_COUNT) > 1;
	return 0;
}

/* Readies the firing for one row of its event. Gives 0 if that is not to fire. */
DTL_IMPORT(dtl_lock_ready, struct dtl_firing *f, u64 row);
DTL_FUNCTION(dtl_lock_ready, struct dtl_firing *f, u64 row)
{
	struct lock_enabling *probe;
	u64 last;
	u32 key;

	if (!f || row == NO_ROW)
		return 0;
	key = EVENT(f)->table * LOCK_ROWS + row;
	if (!(probe = bpf_map_lookup_elem(DTL_MAP(plockstat_probes), &key)))
		return 0;
	last = row <= ROW_RW_BLOCKED ? !EVENT(f)->error :
	       row == ROW_MUTEX_ERROR || row == ROW_RW_ERROR ? EVENT(f)->error : EVENT(f)->is_nested;
#pragma unroll
	for (int n = 3; n < DTL_ARGS; n++)
		f->arg[n] = 0;
	set_argument(f, 0, EVENT(f)->lock);
	set_argument(f, 1, row & 1 ? EVENT(f)->is_write : last);
	set_argument(f, 2, row & 1 ? last : 0);
	f->bad_args = 0;
	f->probe = probe->probe;
	f->group = probe->group;
	return 1;
}

DTL_INLINE void fire_ready(struct dtl_firing *f, u64 row)
{
	if (dtl_lock_ready(f, row))
		dtl_fire(f, f->probe, f->group);
}

DTL_PROGRAM(dtl_plockstat, u64 *regs)
{
	struct dtl_firing *f = dtl_enter(DTL_HOOK_UPROBE);
	u64 turn;

	if (!f)
		return 0;
	turn = bpf_get_attach_cookie(regs);
#pragma nounroll
	for (u64 n = 0; n < MOST_LOCK_TURNS && (turn = dtl_uprobe_step(f, turn)); n++) {
		if (!(turn & TURN_FIRES))
			continue;
		if (f->probe & ROLE_RETURNS)
			dtl_lock_returned(f);
		else
			dtl_lock_entered(f);
		fire_ready(f, EVENT(f)->first_row);
		fire_ready(f, EVENT(f)->row);
	}
	dtl_leave(f);
	return 0;
}

DTL_PROGRAM(dtl_plockstat_wait, u64 *context)
{
	struct lock_call_state *call;
	struct dtl_firing *f;
	u64 command;

	if (context[1] != NR_FUTEX || !(call = innermost(own_calls(0))) || call->blocked)
		return 0;
	command = syscall_argument(context[0], 1) & FUTEX_COMMAND;
	if (command > 63 || !((u64)FUTEX_SLEEPS >> command & 1) ||
	    syscall_argument(context[0], 0) - call->lock >= (is_rw(call->role) ? RWLOCK_BYTES : MUTEX_BYTES))
		return 0;
	call->blocked = 1;
	if (!(f = begin_event(DTL_HOOK_TRACEPOINT)))
		return 0;
	set_event(f, call->role, call->table, call->lock);
	fire_ready(f, ROW_MUTEX_BLOCK + is_rw(call->role));
	dtl_leave(f);
	return 0;
}
