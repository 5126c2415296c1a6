/*
 * The kernel's half of -x budget. It charges each process for its hits, and keeps clauses from
 * seeing either side of a gap as if it were the other's. dtl/live/budget.py opens and closes the gaps.
 *
 * A process pays its costs off at the budget's rate, so its account is one number: the time at which
 * it will have paid. The unit that includes this defines FORGET_BLOCKS.
 */
#include "fire.h"

struct budget {
	u64 phase; /* counts up, and is odd during a gap */
	u64 paid_at; /* the latest of any account, to within PAID_STEP */
	u64 orphans; /* returns that did not fire, because their entries had not */
};

#define BUDGET ((struct budget *)DTL_DATA(budget))
#define PAID_STEP 1000000
#define LONGEST_CLAUSES 1000000 /* nanoseconds; a firing that took longer was not running for most */

#define ROLE_ALWAYS 1 /* it fires during a gap too */
#define ROLE_OWN 2 /* in a thread of dtl's, whose variables no gap concerns */
#define ROLE_FREE 4 /* it takes none of a traced thread's time */
#define ROLE_ENTERS 8
#define ROLE_LEAVES 16
#define ROLE_IN_GO 32 /* a call belongs to a goroutine, which may return in another thread */

#ifdef DTL_AARCH64
#define G_PLACE 28
#else
#define G_PLACE 1 /* r14 */
#endif

struct budget_probe {
	u32 roles;
	u32 pair; /* the same for a function's entry and its return */
	u64 trap; /* nanoseconds */
};

struct account {
	u64 paid_at;
	u64 trap; /* of its latest probe; a breakpoint that fires none is charged the same */
};

struct call_key {
	u64 owner;
	u32 process;
	u32 pair;
};

struct open_calls {
	u32 gaps; /* `depth` counts the calls that began after this many */
	u32 depth;
};

DTL_INLINE u64 in_gap(void)
{
	return DTL_SHARED(BUDGET->phase) & 1;
}

DTL_INLINE u64 gaps_begun(void)
{
	return (DTL_SHARED(BUDGET->phase) + 1) / 2;
}

DTL_INLINE struct budget_probe *row_of(u32 probe)
{
	return bpf_map_lookup_elem(DTL_MAP(budget_probes), &probe);
}

DTL_INLINE struct account *own_account(void)
{
	u32 process = bpf_get_current_pid_tgid() >> 32;
	struct account *account, fresh = {0, DTL_CONST(least_trap)};

	if (!process) /* an idle CPU has time to spare */
		return NULL;
	if ((account = bpf_map_lookup_elem(DTL_MAP(budget_accounts), &process)))
		return account;
	bpf_map_update_elem(DTL_MAP(budget_accounts), &process, &fresh, BPF_NOEXIST);
	return bpf_map_lookup_elem(DTL_MAP(budget_accounts), &process);
}

DTL_INLINE void charge(struct account *account, u64 nanoseconds, u64 now)
{
	if (account->paid_at < now)
		account->paid_at = now;
	__sync_fetch_and_add(&account->paid_at, nanoseconds * 1000000 / DTL_CONST(budget_ppm));
	if (account->paid_at > DTL_SHARED(BUDGET->paid_at) + PAID_STEP)
		DTL_SHARED(BUDGET->paid_at) = account->paid_at;
}

/* A read that fails fills its buffer with zeros. */
DTL_INLINE void forget_block(void *map, u32 size)
{
	void *block = bpf_task_storage_get(map, bpf_get_current_task_btf(), NULL, 0);

	if (block)
		bpf_probe_read_kernel(block, size, 0);
}

/* Clears what the thread has kept from before the latest gap. Gives 0 if that cannot be known. */
DTL_IMPORT(dtl_start_afresh, u64 gaps);
DTL_FUNCTION(dtl_start_afresh, u64 gaps)
{
	u64 *seen = bpf_task_storage_get(DTL_MAP(budget_threads), bpf_get_current_task_btf(), NULL,
					 BPF_STORAGE_CREATE);

	if (!seen) {
		__sync_fetch_and_add(&DTL_CONTROL->busy_drops, 1);
		return 0;
	}
	if (*seen != gaps) {
		*seen = gaps;
		FORGET_BLOCKS();
	}
	return 1;
}

DTL_INLINE u64 is_fresh(void)
{
	u64 gaps = gaps_begun();

	return !DTL_CONST(keeps_blocks) || !gaps || dtl_start_afresh(gaps);
}

/* Calls nest, so a return that finds no call open since the gap is that of an earlier one. */
DTL_IMPORT(dtl_is_orphan, u64 owner, u64 pair, u64 enters);
DTL_FUNCTION(dtl_is_orphan, u64 owner, u64 pair, u64 enters)
{
	struct call_key key = {owner, bpf_get_current_pid_tgid() >> 32, pair};
	struct open_calls *calls = bpf_map_lookup_elem(DTL_MAP(budget_calls), &key);
	struct open_calls first = {gaps_begun(), 1};

	if (calls && calls->gaps == first.gaps && (enters || calls->depth)) {
		calls->depth += enters ? 1 : -1;
		return 0;
	}
	if (enters) {
		bpf_map_update_elem(DTL_MAP(budget_calls), &key, &first, BPF_ANY);
		return 0;
	}
	__sync_fetch_and_add(&BUDGET->orphans, 1);
	return 1;
}

/* Breakpoints come and go one at a time, during a gap. Those that are there then do nothing. */
DTL_FUNCTION(dtl_withholds_trap, u64 unused)
{
	struct account *account = own_account();

	if (account)
		charge(account, account->trap, bpf_ktime_get_ns());
	return in_gap() || !is_fresh();
}

DTL_FUNCTION(dtl_withholds, struct dtl_firing *f)
{
	struct budget_probe *row;
	u64 owner;

	if (!f || !(row = row_of(f->probe)) || row->roles & ROLE_OWN)
		return 0;
	if ((in_gap() && !(row->roles & ROLE_ALWAYS)) || !is_fresh())
		return 1;
	if (!gaps_begun() || !(row->roles & (ROLE_ENTERS | ROLE_LEAVES)))
		return 0;
	owner = bpf_get_current_task();
	if (row->roles & ROLE_IN_GO)
		owner = DTL_KERNEL(u64, bpf_task_pt_regs(bpf_get_current_task_btf()) + 8 * G_PLACE);
	return dtl_is_orphan(owner, row->pair, row->roles & ROLE_ENTERS);
}

DTL_FUNCTION(dtl_charge_clauses, u64 probe, u64 started)
{
	struct budget_probe *row = row_of(probe);
	struct account *account;
	u64 now;

	if (!row || row->roles & ROLE_FREE || !(account = own_account()))
		return 0;
	if (row->trap)
		account->trap = row->trap;
	now = bpf_ktime_get_ns();
	charge(account, now - started < LONGEST_CLAUSES ? now - started : LONGEST_CLAUSES, now);
	return 0;
}
