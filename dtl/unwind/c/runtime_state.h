/* What passes between the walk, the hooks of runtimes, and Python. Hooks use runtime.h. */
#ifndef DTL_RUNTIME_STATE_H
#define DTL_RUNTIME_STATE_H

#include "dtl.h"
#include "walk_words.h"

#define RUNTIME_DATA_BYTES 512
#define RUNTIME_STATE_WORDS 15
#define RUNTIME_SCRATCH_BYTES 512
#define DESCRIPTION_BYTES 4096

/* A claim's `part` tells the hook what kind of code it is in. Higher numbers are its own. */
enum runtime_part {
	PART_GENERATED, /* anonymous code, in a process where the runtime generates code */
	PART_INTERPRETER, /* the function that runs a runtime's frames */
};

struct file_key {
	u32 module, runtime;
};

/* Python writes one for each file of a runtime. */
struct runtime_file {
	u64 shift; /* the address of the claimed code in the file, less its offset */
	char data[RUNTIME_DATA_BYTES];
};

/*
 * An instance is one runtime in one process. The three addresses tell one exec from the next, and
 * Python can read them in /proc. A child of fork has the same ones as its parent.
 */
struct instance_key {
	u64 start_code, end_code, start_stack;
	u32 pid, runtime;
};

/* Python writes one for each instance that it has attached to. */
struct runtime_instance {
	u64 module, origin;
	u64 has_data;
	char data[RUNTIME_DATA_BYTES];
};

/* Tells Python of an instance, the first time that a walk meets it. */
struct instance_notice {
	u64 id, instance; /* equal, which tells this from a code_notice */
	struct instance_key key; /* with runtime 0: a process whose anonymous code has no owner */
	u64 module, origin;
};

/* Tells Python of a function, the first time that a walk meets it. */
struct code_notice {
	struct code_head {
		u64 id, instance;
		u64 code, check;
	} head;
	char description[DESCRIPTION_BYTES];
};

/*
 * The ids that Python has been told of. Every CPU writes it without a lock, and an id that is
 * pushed out is only told again. A set is one cache line.
 */
#define TOLD_WAYS 8
#define TOLD_SETS (1 << 14)
struct told_ids {
	u64 sets[TOLD_SETS][TOLD_WAYS];
};

struct runtime_call {
	u64 number, part; /* of the runtime and the claim at hand */
	u64 module, origin; /* its file, and where offset 0 would be if all were mapped like the code */
	u64 repeats, added; /* the hook's calls, and its frames, so far at this native frame */
	u64 frame, words[MOST_FRAME_WORDS]; /* what this call gives; `frame` is the first word, or 0 */
	u64 link; /* see runtime_give_link */
	u64 met; /* bit n: this walk has set up states[n] */
	u64 pid, calls, drained;
	u64 generator, generator_module, generator_origin;
	struct runtime_state {
		u64 instance, words[RUNTIME_STATE_WORDS];
	} states[WORD_TAGS];
	char scratch[RUNTIME_SCRATCH_BYTES];
	struct instance_notice process;
	struct code_notice code;
};

#endif
