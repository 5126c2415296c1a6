/* Toy's half of the walk. toy.c has the structures that these mirror. */
#include "runtime.h"

#define TOY_HEAP_BYTES (4096 * sizeof(struct toy_stub))
#define TOY_STUB_RETURN 10 /* the offset of its `ret` */

struct toy_function {
	u64 serial, first_line;
	char name[48], file[64];
};

struct toy_frame {
	u64 caller, function, statement, run;
};

struct toy_stub {
	char code[48];
	u64 function, frame_bytes;
};

/* RuntimeFile.data, and Instance.data(). */
struct toy_file {
	u64 top_offset_address;
};

struct toy_instance {
	u64 heap;
};

/* How far this walk has come in the thread's chain of frames. */
struct toy_walk {
	u64 started, next, run;
};

/* The name is copied here and now, as the process may be gone when Python hears of it. */
DTL_INLINE void add_toy_frame(struct dtl_firing *f, u64 function, u64 statement)
{
	u64 serial;

	if (DTL_READ_USER(&serial, sizeof(serial), function)) {
		runtime_add_gap(f);
		return;
	}
	if (runtime_select_code(f, function, serial) &&
	    !DTL_READ_USER(runtime_description(f), sizeof(struct toy_function), function))
		dtl_describe_code(f, sizeof(struct toy_function));
	runtime_add_frame(f, 1)[0] = statement;
}

DTL_INLINE u64 find_top_frame(struct dtl_firing *f)
{
	struct toy_file *file = runtime_file(f);
	u64 word = 0;

	if (!file || DTL_READ_USER(&word, sizeof(word), runtime_address(f, file->top_offset_address)))
		return 0;
	DTL_READ_USER(&word, sizeof(word), runtime_thread_pointer() + word);
	return word;
}

/* One call gives one of the frames that this native frame of toy_eval is running. */
DTL_INLINE u64 walk_interpreted(struct dtl_firing *f)
{
	struct toy_frame *frame = runtime_scratch(f);
	struct toy_walk *walk = runtime_state(f);

	if (!walk->started++)
		walk->next = find_top_frame(f);
	if (!walk->next)
		return RUNTIME_UNWIND;
	if (DTL_READ_USER(frame, sizeof(*frame), walk->next) || frame->caller == walk->next) {
		runtime_add_gap(f);
		return RUNTIME_UNWIND;
	}
	if (!runtime_repeats(f))
		walk->run = frame->run;
	/* At its start and its end toy_eval has no frame of Toy's, and the top one is a caller's. */
	if (frame->run != walk->run || (!runtime_is_draining(f) && frame->run >= runtime_cfa(f)))
		return RUNTIME_UNWIND;
	walk->next = frame->caller;
	add_toy_frame(f, frame->function, frame->statement);
	return RUNTIME_AGAIN;
}

/* Compiled code has no unwind rules, so the hook finds its caller too. */
DTL_INLINE u64 walk_compiled(struct dtl_firing *f)
{
	u64 pc = runtime_register(f, REG_PC), sp = runtime_register(f, REG_SP);
	struct toy_instance *instance = runtime_instance(f);
	struct toy_stub *stub = runtime_scratch(f);
	u64 offset = pc % sizeof(*stub);

	if (!instance || pc - instance->heap >= TOY_HEAP_BYTES)
		return RUNTIME_UNWIND; /* it is not Toy's, and the frame pointer is tried */
	if (DTL_READ_USER(stub, sizeof(*stub), pc - offset))
		return END_UNREADABLE;
	if (offset && offset != TOY_STUB_RETURN)
		sp += stub->frame_bytes;
	if (DTL_READ_USER(&pc, sizeof(pc), sp))
		return END_UNREADABLE;
	add_toy_frame(f, stub->function, 1);
	return runtime_step_to(f, pc, sp + 8, runtime_register(f, REG_FP));
}

DTL_FUNCTION(dtl_toy_hook, struct dtl_firing *f)
{
	if (!f)
		return 0;
	if (runtime_part(f) == PART_GENERATED)
		return walk_compiled(f);
	return runtime_wants_interpreted(f) ? walk_interpreted(f) : RUNTIME_UNWIND;
}
