/*
 * Finds the running thread's PyThreadState in the interpreters' lists. That needs no knowledge of
 * the C library's thread-local storage, and works for a thread that has released the GIL.
 */
#ifndef DTL_PYTHON_THREADS_H
#define DTL_PYTHON_THREADS_H

#include "python_state.h"

#define THREAD_NEXT 8
#define THREAD_BYTES 512 /* at most, in 3.11 and 3.12 */
#define THREADS_A_CALL 8

/* A thread's id is pthread_self(): the thread pointer, or on aarch64 somewhat below it. */
#define PTHREAD_BYTES 4096

DTL_IMPORT(dtl_python_begin_search, struct dtl_firing *f);
DTL_IMPORT(dtl_python_search, struct dtl_firing *f);

DTL_INLINE struct python_known_thread *known_thread(u64 flags)
{
	return bpf_task_storage_get(DTL_MAP(python_threads), bpf_get_current_task_btf(), NULL, flags);
}

/*
 * Starts on a thread state's frames, if it is the running thread's and has any. A state that has
 * been freed has none, and nor has a new one, which still carries its parent's id.
 */
DTL_INLINE int take_thread(struct dtl_firing *f, u64 thread)
{
	struct python_walk *walk;
	u64 frame;

	fetch(f, thread, LAYOUT->thread_id + 8); /* a read that fails leaves zeros */
	frame = MEMBER(u64, LAYOUT->thread_frame);
	if (!frame || runtime_thread_pointer() - MEMBER(u64, LAYOUT->thread_id) >= PTHREAD_BYTES)
		return 0;
	/* An idle state points at its own root_cframe, or from 3.15 at its base_frame. */
	frame = MEMBER(u64, LAYOUT->thread_frame);
	if (has_cframes(f) && frame - thread < THREAD_BYTES)
		return 0;
	if (LAYOUT->minor >= 15 && frame == MEMBER(u64, LAYOUT->thread_frame + 8))
		return 0;
	walk = runtime_state(f);
	if (has_cframes(f))
		walk->cframe = frame;
	else
		walk->frame = frame;
	walk->found = 1;
	STEP->stage = FIND_GROUP;
	return 1;
}

/* Tries the state that the thread had at its last hit. */
DTL_FUNCTION(dtl_python_begin_search, struct dtl_firing *f)
{
	struct python_known_thread *known;
	struct python_walk *walk;

	if (!f)
		return 0;
	walk = runtime_state(f);
	walk->started = walk->is_alone = 1;
	walk->interpreter = fetch_word(f, STEP->interpreters);
	known = known_thread(0);
	if (known && known->interpreter == walk->interpreter && take_thread(f, known->thread))
		walk->interpreter = 0;
	return 0;
}

/*
 * Goes on through the lists. A thread has a state in each interpreter that it has entered, and
 * newer interpreters come first. So a state is remembered only while there is just one.
 */
DTL_FUNCTION(dtl_python_search, struct dtl_firing *f)
{
	struct python_known_thread *known;
	struct python_walk *walk;

	if (!f)
		return 0;
	walk = runtime_state(f);
	if (!walk->thread) {
		if (!walk->interpreter) {
			if (!walk->found && !runtime_is_draining(f))
				runtime_add_gap(f);
			return RUNTIME_UNWIND;
		}
		walk->thread = fetch_word(f, walk->interpreter + LAYOUT->interpreter_threads);
		walk->interpreter = fetch_word(f, walk->interpreter + LAYOUT->interpreter_next);
		walk->is_alone &= !walk->interpreter;
	}
#pragma nounroll
	for (int n = 0; n < THREADS_A_CALL && walk->thread; n++) {
		STEP->ahead = walk->thread;
		take_thread(f, walk->thread);
		walk->thread = MEMBER(u64, THREAD_NEXT);
		if (STEP->stage == FIND_GROUP)
			break;
	}
	if (STEP->stage != FIND_GROUP)
		return RUNTIME_AGAIN;
	walk->thread = 0;
	if (walk->is_alone && (known = known_thread(BPF_STORAGE_CREATE))) {
		known->thread = STEP->ahead;
		known->interpreter = fetch_word(f, STEP->interpreters);
	}
	STEP->ahead = 0;
	return GO_ON;
}

#endif
