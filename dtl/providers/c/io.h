/*
 * The io provider. Its unit is the bio: what a file system or a process hands to a block device.
 *
 * `done` fires only for a bio that was noted at `start`. That gives it what the bio has lost by then,
 * and keeps out the I/O of processes outside dtl's pid namespace, wherever that completes.
 */
#include "io_describe.h"
#include "perf_steps.h"

#define PROBE(row) enabled(DTL_MAP(io_probes), row)

#define RECENT_BIOS 8
#define MOST_BIOS_A_REQUEST 65536
#define SPLIT_LEVELS 3
#define JUST_NOW 10000000 /* nanoseconds */

enum wait_state { NOT_WAITING, WAITING, RESUMED };

/* By the address of the task_struct, since completions must reach it from other threads. */
struct io_thread {
	u64 recent[RECENT_BIOS];
	u64 submissions;
	u64 unwaited; /* it has not waited since it last submitted */
	u64 state;
	u64 resumed; /* the time */
	struct dtl_io_request request; /* the last that it submitted or waited for */
};

DTL_INLINE u32 needs_of(struct enabling *probe)
{
	return probe ? probe->needs : 0;
}

DTL_INLINE void copy_request(struct dtl_io_request *to, struct dtl_io_request *from)
{
	bpf_probe_read_kernel(to, sizeof(*to), (u64)from);
}

/* arg0 is the bio, by which scripts pair `start` with `done`. */
DTL_INLINE void set_request(struct dtl_firing *f, struct dtl_io_request *request)
{
	f->arg[0] = f->arg[1] = f->arg[2] = request->bio;
	f->typed[0] = f->typed[1] = f->typed[2] = (u64)request;
}

/* A new entry is all zeros. One that finds no room is a drop. */
DTL_INLINE void *entry_for(void *map, u64 key)
{
	void *entry = bpf_map_lookup_elem(map, &key);

	if (entry)
		return entry;
	bpf_map_update_elem(map, &key, DTL_DATA(io_zeros), BPF_NOEXIST);
	if (!(entry = bpf_map_lookup_elem(map, &key)))
		drop_firings(1);
	return entry;
}

DTL_INLINE struct io_thread *thread_of(u64 task)
{
	return bpf_map_lookup_elem(DTL_MAP(io_threads), &task);
}

DTL_INLINE struct dtl_io_request *in_flight(u64 bio)
{
	return bpf_map_lookup_elem(DTL_MAP(io_requests), &bio);
}

/*
 * Before Linux 6.16 nothing runs in a thread as it gets its CPU back. There `wait-done` fires at the
 * thread's next event, which is still in the same system call or fault, with the time that it woke.
 */
DTL_INLINE void end_wait(void *context, int at_counter)
{
	struct io_thread *thread = thread_of(bpf_get_current_task());
	struct enabling *probe;
	struct dtl_firing *f;

	if (!thread || thread->state == NOT_WAITING)
		return;
	if ((probe = PROBE(ROW_WAIT_DONE)) && (f = begin_event(DTL_HOOK_TRACEPOINT))) {
		f->timestamp = thread->state == RESUMED ? thread->resumed : 0;
		recheck_name(&thread->request);
		set_request(f, &thread->request);
		if (at_counter)
			finish_step(f, context, probe);
		else
			finish_in_thread(f, context, probe);
	}
	thread->state = NOT_WAITING;
}

/* Keeps what `done` and the waits will need. */
DTL_INLINE struct dtl_io_request *note_request(u64 bio)
{
	struct dtl_io_request *request = entry_for(DTL_MAP(io_requests), bio);
	struct io_thread *thread;

	if (!request)
		return NULL;
	/* The last bio at this address ended unseen, unless the other generation has just noted this one. */
	if (request->bio && !DTL_CONST(editable) && PROBE(ROW_DONE))
		drop_firings(1);
	dtl_describe_bio(request, bio,
			 DTL_NEEDS_TYPED & (needs_of(PROBE(ROW_START)) | needs_of(PROBE(ROW_DONE)) |
					    needs_of(PROBE(ROW_WAIT_START)) | needs_of(PROBE(ROW_WAIT_DONE))));
	if (DTL_CONST(io_follows_waits) && (thread = entry_for(DTL_MAP(io_threads), request->submitter))) {
		thread->recent[thread->submissions++ % RECENT_BIOS] = bio;
		thread->unwaited = 1;
		copy_request(&thread->request, request);
	}
	return request;
}

DTL_PROGRAM(dtl_io_queue, u64 *context)
{
	struct dtl_io_request *request = NULL;
	struct enabling *probe;
	struct dtl_firing *f;
	u64 bio = context[0];

	if (!DTL_CONTROL->running || !is_transfer(bio_flags(bio)) || !current_is_visible()) {
		/* If a completion was dropped, this bio must not be taken for the one that had its address. */
		if (DTL_CONST(io_follows_requests))
			bpf_map_delete_elem(DTL_MAP(io_requests), &bio);
		return 0;
	}
	if (DTL_CONST(io_ends_waits_late))
		end_wait(context, 0);
	if (DTL_CONST(io_follows_requests))
		request = note_request(context[0]);
	if (!(probe = PROBE(ROW_START)) || !(f = begin_event(DTL_HOOK_TRACEPOINT)))
		return 0;
	if (!request) {
		request = (void *)f->notes;
		dtl_describe_bio(request, context[0], probe->needs & DTL_NEEDS_TYPED);
	}
	set_request(f, request);
	finish_event(f, context, probe);
	return 0;
}

_Static_assert(sizeof(struct dtl_io_request) <= 8 * DTL_NOTES, "a request must fit in the notes");

/* The kernel's blk_errors. Its later entries have moved, and those all stand for EIO here. */
DTL_INLINE s32 error_number_of(u64 status)
{
	/* A byte each, from the right: none, EOPNOTSUPP, ETIMEDOUT, ENOSPC, ENOLINK, EREMOTEIO, EBADE,
	 * ENODATA; then EILSEQ, ENOMEM, EIO, EREMCHG, EAGAIN. */
	u64 numbers = status < 8 ? 0x3d3479431c6e5f00 : 0x0b4e050c54;

	return status > 12 ? 5 : numbers >> 8 * (status % 8) & 0xff;
}

/*
 * Counts the bytes of a bio as transferred. A bio that is too large for its device is split, and each
 * piece points to it with bi_private. Gives the address of the noted bio if nothing is left of it.
 */
DTL_IMPORT(dtl_io_settle, u64 bio, u64 bytes, u64 status);
DTL_FUNCTION(dtl_io_settle, u64 bio, u64 bytes, u64 status)
{
	u64 vectors = DTL_KERNEL(u64, bio + DTL_OFFSET(bio, bi_io_vec));
	struct dtl_io_request *request = NULL;

#pragma unroll
	for (int level = 0; level < SPLIT_LEVELS; level++) {
		if (!bio || (request = in_flight(bio)))
			break;
		bio = bio_owner(bio);
	}
	if (!request || request->vectors != vectors)
		return 0;
	if (status) {
		request->error = error_number_of(status);
		__sync_fetch_and_add(&request->failed_bytes, bytes);
	}
	__sync_fetch_and_add(&request->outstanding, -bytes);
	return DTL_SHARED(request->outstanding) <= 0 ? bio : 0;
}

DTL_INLINE void finish_request(void *context, u64 bio)
{
	struct dtl_io_request *request = in_flight(bio);
	struct io_thread *thread;
	struct enabling *probe;
	struct dtl_firing *f;

	/* The last two pieces can end at once, on two CPUs. */
	if (!request || __sync_val_compare_and_swap(&request->finished, 0, 1))
		return;
	if (DTL_CONST(io_follows_waits) && (thread = thread_of(request->submitter)) &&
	    thread->request.bio == request->bio) {
		thread->request.error = request->error;
		thread->request.failed_bytes = request->failed_bytes;
		thread->request.finished = 1;
	}
	if ((probe = PROBE(ROW_DONE)) && (f = begin_event(DTL_HOOK_TRACEPOINT))) {
		recheck_name(request);
		set_request(f, request);
		f->cgroup = request->cgroup;
		not_the_cause(f);
		finish_in_thread(f, context, probe);
	}
	bpf_map_delete_elem(DTL_MAP(io_requests), &request->bio);
}

struct completion {
	u64 *context;
	u64 bio;
	u32 bytes; /* that are still to be shared out among the bios */
	u8 status;
	u8 provisional;
};

DTL_STATIC(dtl_io_complete_step, u64 step, struct completion *c)
{
	u64 bio = c->bio, whole = bio_bytes(bio), part = whole < c->bytes ? whole : c->bytes;
	u64 ended = dtl_io_settle(bio, part, c->status);

	c->bytes -= part;
	c->bio = part == whole && c->bytes ? DTL_KERNEL(u64, bio + DTL_OFFSET(bio, bi_next)) : 0;
	if (ended && !c->provisional)
		finish_request(c->context, ended);
	return !c->bio;
}

/*
 * A driver completes a request, which is a list of bios. A write that needs a flush is completed
 * twice: for its data, while the flush machinery has set end_io, and then for good.
 */
DTL_PROGRAM(dtl_io_request_complete, u64 *context)
{
	struct completion c = {context, DTL_KERNEL(u64, context[0] + DTL_OFFSET(request, bio))};

	if (!c.bio)
		return 0;
	c.status = context[1];
	c.bytes = context[2];
	c.provisional = !!DTL_KERNEL(u64, context[0] + DTL_OFFSET(request, end_io));
	bpf_loop(MOST_BIOS_A_REQUEST, DTL_CALLBACK(dtl_io_complete_step), &c, 0);
	return 0;
}

/* Of dm, md and the other drivers that take bios and not requests, and of a bio that is refused. */
DTL_PROGRAM(dtl_io_bio_complete, u64 *context)
{
	u64 bio = context[1];
	struct dtl_io_request *request = in_flight(bio);
	u64 ended = dtl_io_settle(bio, request ? request->outstanding : bio_bytes(bio),
				  DTL_KERNEL(u8, bio + DTL_OFFSET(bio, bi_status)));

	if (ended)
		finish_request(context, ended);
	return 0;
}

/*
 * The kernel says that a thread waits for I/O, but not for which. It is taken to be the newest of its
 * own that is in flight. Or else it is one that it has only just submitted: a file system often has
 * work left after the device is done.
 */
DTL_IMPORT(dtl_io_choose_awaited, u64 task);
DTL_FUNCTION(dtl_io_choose_awaited, u64 task)
{
	struct io_thread *thread = thread_of(task);

	if (!thread)
		return 0;
#pragma unroll
	for (int age = 1; age <= RECENT_BIOS; age++) {
		u64 place = thread->submissions - age;
		struct dtl_io_request *request;

		DTL_OPAQUE(place);
		request = in_flight(thread->recent[place % RECENT_BIOS]);
		if (request && request->submitter == task) {
			copy_request(&thread->request, request);
			return 1;
		}
	}
	return thread->unwaited && bpf_ktime_get_ns() - thread->request.submitted < JUST_NOW;
}

DTL_INLINE int goes_to_wait_for_io(u64 *context)
{
	u64 task = context[1];

	return !(u8)context[0] && DTL_KERNEL(u32, task + DTL_OFFSET(task_struct, __state)) &&
	       DTL_KERNEL(u8, task + DTL_OFFSET(task_struct, in_iowait)) >> DTL_CONST(iowait_bit) & 1;
}

DTL_PROGRAM(dtl_io_switch, u64 *context)
{
	struct io_thread *thread;
	struct enabling *probe;
	struct dtl_firing *f;

	if (DTL_CONST(io_ends_waits_late)) {
		end_wait(context, 0);
		if ((thread = thread_of(context[2])) && thread->state == WAITING) {
			thread->resumed = bpf_ktime_get_ns();
			thread->state = RESUMED;
		}
	}
	if (!goes_to_wait_for_io(context) || !dtl_io_choose_awaited(context[1]) ||
	    !(thread = thread_of(context[1])))
		return 0;
	thread->unwaited = 0;
	thread->state = WAITING;
	if ((probe = PROBE(ROW_WAIT_START)) && (f = begin_event(DTL_HOOK_TRACEPOINT))) {
		recheck_name(&thread->request);
		set_request(f, &thread->request);
		finish_in_thread(f, context, probe);
	}
	return 0;
}

DTL_PROGRAM(dtl_io_resume, u64 *context)
{
	end_wait(context, 0);
	return 0;
}

DTL_PROGRAM(dtl_io_fault_end, u64 *context)
{
	end_wait(context, 1);
	return 0;
}

DTL_PROGRAM(dtl_io_thread_free, u64 *context)
{
	u64 task = context[0];

	bpf_map_delete_elem(DTL_MAP(io_threads), &task);
	return 0;
}
