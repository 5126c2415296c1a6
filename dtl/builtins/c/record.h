/*
 * Records. A clause builds one in its firing and sends it when it ends, so a fault discards it.
 * One ring buffer keeps all CPUs' records in order.
 */
#ifndef DTL_RECORD_H
#define DTL_RECORD_H

#include "firing.h"

#define DTL_FAULT_RECORD 0xffffffff
#define DTL_COMMIT_RECORD 0xfffffffe
#define DTL_MAX_RECORD (128 * 1024)
#define DTL_MOST_CPUS 1024
#define DTL_LOCATED (1ull << 63) /* set in every word that dtl_locate gives, but for 0 */

#define BPF_RB_AVAIL_DATA 0
#define BPF_RB_NO_WAKEUP 1
#define BPF_RB_FORCE_WAKEUP 2

struct dtl_header {
	u32 layout;
	u32 probe;
	u32 cpu;
	u32 thread; /* only tells threads apart, for flow indentation */
};

struct dtl_fault_record {
	struct dtl_header header;
	u32 site;
	u32 kind;
	u64 value;
};

enum dtl_loss {
	DTL_DROP_RECORD,
	DTL_DROP_AGGREGATION,
	DTL_DROP_DYNAMIC,
	DTL_DROP_SPECULATIVE,
	DTL_DROP_SPECULATION,
	DTL_DROP_EARLY_WALK,
	DTL_DROP_BROKEN_WALK,
};

/* What clauses share with the reader, besides the ring buffer. */
struct dtl_output {
	u64 cuts; /* epochs that clauses have closed */
	u64 snapshots; /* and that the session has */
	s64 status; /* of exit() */
	u64 last_size; /* of `last`; whoever changes it from 0 may write there */
	u64 blank_row[12]; /* never written */
	u64 drops[DTL_MOST_CPUS][8];
	u8 last[DTL_MAX_RECORD];
};

#define DTL_OUTPUT ((struct dtl_output *)DTL_DATA(output))

DTL_INLINE void dtl_drop_many(enum dtl_loss loss, u64 count)
{
	u64 cpu = bpf_get_smp_processor_id() & (DTL_MOST_CPUS - 1);

	__sync_fetch_and_add(&DTL_OUTPUT->drops[cpu][loss], count);
}

DTL_INLINE void dtl_drop(enum dtl_loss loss)
{
	dtl_drop_many(loss, 1);
}

DTL_INLINE void dtl_record_stamp(struct dtl_firing *f, void *record, u32 layout)
{
	struct dtl_header *header = record;

	header->layout = layout;
	header->probe = f->probe;
	header->cpu = bpf_get_smp_processor_id();
	header->thread = bpf_get_current_pid_tgid();
}

/*
 * The session reads on a timer. A wakeup costs the target an interrupt, so only the record that
 * fills the ring past a mark sends one.
 */
DTL_INLINE void dtl_ring_send(void *data, u64 size, u64 records)
{
	u64 room = DTL_CONST(wake_bytes) - bpf_ringbuf_query(DTL_MAP(records), BPF_RB_AVAIL_DATA);
	u64 wake = room < size + 8 ? BPF_RB_FORCE_WAKEUP : BPF_RB_NO_WAKEUP;

	if (bpf_ringbuf_output(DTL_MAP(records), data, size, wake))
		dtl_drop_many(DTL_DROP_RECORD, records);
}

DTL_INLINE void dtl_record_send(void *record, u64 size)
{
	dtl_ring_send(record, size, 1);
}

/*
 * The record of the clause that called exit() has a place of its own. A full ring cannot lose
 * it, and it prints after all that other threads were still sending.
 */
DTL_INLINE void dtl_record_send_last(void *record, u64 size)
{
	if (__sync_val_compare_and_swap(&DTL_OUTPUT->last_size, 0, size))
		dtl_record_send(record, size);
	else
		bpf_probe_read_kernel(DTL_OUTPUT->last, size, (u64)record);
}

/* How much of a string's slot is worth sending. The slot is padded with zeros. */
DTL_INLINE u64 dtl_text_bytes(const u8 *text, u64 slot)
{
	if (slot > 24 && !text[23])
		return 24;
	return slot > 96 && !text[95] ? 96 : slot;
}

DTL_INLINE void dtl_record_fault(struct dtl_firing *f, u32 site, u32 kind, u64 value)
{
	struct dtl_fault_record fault = {.site = site, .kind = kind, .value = value};

	dtl_record_stamp(f, &fault, DTL_FAULT_RECORD);
	dtl_record_send(&fault, sizeof(fault));
}

DTL_INLINE void dtl_exit(s64 status)
{
	DTL_SHARED(DTL_OUTPUT->status) = status;
	if (!DTL_CONTROL->stopped_at)
		DTL_CONTROL->stopped_at = bpf_ktime_get_ns();
	DTL_SHARED(DTL_CONTROL->exited) = 1;
	DTL_SHARED(DTL_CONTROL->running) = 0;
}

#endif
