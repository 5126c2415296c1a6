/* From an address to the blob of the code cache that holds it. */
#ifndef DTL_JAVA_BLOBS_H
#define DTL_JAVA_BLOBS_H

#include "java_state.h"

#define FREE_SEGMENT 0xff
#define MOST_HOPS 256
#define SMALLEST_BLOCK 128

DTL_IMPORT(dtl_java_learn, struct dtl_firing *f);
DTL_IMPORT(dtl_java_find_blob, struct dtl_firing *f);
DTL_IMPORT(dtl_java_read_blob, struct dtl_firing *f);

/* Fills in the end of the java_vm, if the JVM has come that far. Any CPU would write the same. */
DTL_FUNCTION(dtl_java_learn, struct dtl_firing *f)
{
	u64 address, count;
	struct java_vm *vm;

	if (!f || !(vm = runtime_instance(f)))
		return 0;
	/* Until the interpreter is complete, it has room that it will give to other code. */
	if (fetch(f, fetch_word(f, vm->variables.interpreter), JAVA_BUFFER_BYTES / 2) ||
	    MEMBER(u32, vm->rare.queue_limit) != MEMBER(u32, vm->rare.queue_end))
		return 0;
	vm->bounds.interpreter_start = MEMBER(u64, vm->rare.queue_buffer);
	vm->bounds.interpreter_size = MEMBER(u32, vm->rare.queue_limit);
	vm->bounds.call_stub_return = fetch_word(f, vm->variables.call_stub_return);
	vm->bounds.shared_start = fetch_word(f, vm->variables.shared_start);
	vm->bounds.shared_size = fetch_word(f, vm->variables.shared_end) - vm->bounds.shared_start;
	address = fetch_word(f, vm->variables.heaps);
	count = fetch_int(f, address + vm->rare.array_length);
	STEP->slot = fetch_word(f, address + vm->rare.array_data);
	STEP->caller_pc = -1; /* these two gather the bounds of all the heaps */
	STEP->caller_sp = 0;
#pragma unroll
	for (int n = 0; n < JAVA_HEAPS; n++) {
		struct java_heap *heap = &vm->heaps[n];

		if (n >= count)
			break;
		address = fetch_word(f, STEP->slot + 8 * n);
		heap->shift = fetch_int(f, address + vm->rare.heap_shift) & 31;
		heap->map = fetch_word(f, address + vm->rare.heap_map + vm->rare.space_start);
		address += vm->rare.heap_memory;
		heap->start = fetch_word(f, address + vm->rare.space_start);
		address = fetch_word(f, address + vm->rare.space_end);
		if (!heap->map || !heap->start || address <= heap->start)
			return 0;
		heap->size = address - heap->start;
		if (heap->start < STEP->caller_pc)
			STEP->caller_pc = heap->start;
		if (address > STEP->caller_sp)
			STEP->caller_sp = address;
	}
	vm->bounds.code_start = STEP->caller_pc;
	vm->bounds.code_size = STEP->caller_sp - STEP->caller_pc;
	DTL_SHARED(vm->is_learnt) = count && vm->bounds.call_stub_return;
	return 0;
}

DTL_INLINE void copy_words(void *to, void *from, u64 size)
{
#pragma unroll
	for (u64 n = 0; n < size / 8; n++)
		DTL_SHARED(((u64 *)to)[n]) = DTL_SHARED(((u64 *)from)[n]);
}

/*
 * Gives an enum java_code, with IN_STUB for any blob. A heap's map has a byte for each segment,
 * which says how far to go back toward the first segment of the block.
 */
DTL_FUNCTION(dtl_java_find_blob, struct dtl_firing *f)
{
	struct java_heap *heap;
	struct java_vm *vm;

	if (!f || !(vm = runtime_instance(f)))
		return IN_OTHER_CODE;
	if (!DTL_SHARED(vm->is_learnt))
		return IN_UNLEARNT_VM;
	copy_words(LAYOUT, &vm->layout, sizeof(vm->layout));
	copy_words(BOUNDS, &vm->bounds, sizeof(vm->bounds));
	if (in_interpreter(f, STEP->pc))
		return IN_INTERPRETER;
	if (STEP->pc == BOUNDS->call_stub_return)
		return IN_CALL_STUB;
	heap = vm->heaps;
#pragma unroll
	for (int n = 0; STEP->pc - heap->start >= heap->size; heap++)
		if (++n == JAVA_HEAPS)
			return IN_OTHER_CODE;
	STEP->blob = (STEP->pc - heap->start) >> heap->shift;
#pragma nounroll
	for (int hop = 0; hop < MOST_HOPS; hop++) {
		if (fetch(f, heap->map + STEP->blob, 1))
			break;
		if (!MEMBER(u8, 0)) {
			STEP->blob = heap->start + (STEP->blob << heap->shift) + LAYOUT->block_bytes;
			return IN_STUB;
		}
		if (MEMBER(u8, 0) == FREE_SEGMENT || MEMBER(u8, 0) > STEP->blob)
			break;
		STEP->blob -= MEMBER(u8, 0);
	}
	return IN_NOTHING;
}

/* The block is read into the description's room. */
#define BLOCK(type, offset) \
	(*(type *)((u8 *)runtime_description(f) + ((offset) & (JAVA_BLOB_BYTES - 1))))
#define BLOB(type, member) BLOCK(type, LAYOUT->block_bytes + LAYOUT->member)

DTL_INLINE int is_deopt_handler(struct dtl_firing *f)
{
	u64 offset = STEP->pc - STEP->blob;

	if (LAYOUT->version >= COMPACT_BLOBS)
		return offset == BLOB(u32, nmethod_deopt) || offset == BLOB(u32, nmethod_handle_deopt);
	return STEP->pc == BLOB(u64, nmethod_deopt) || STEP->pc == BLOB(u64, nmethod_handle_deopt);
}

DTL_INLINE u64 read_nmethod(struct dtl_firing *f)
{
	struct java_vm *vm;

	STEP->method = BLOB(u64, nmethod_method);
	STEP->compile_id = BLOB(u32, nmethod_id);
	STEP->pc_count = (BLOB(u32, nmethod_pcs_end) - BLOB(u32, nmethod_pcs)) / 16;
	if (LAYOUT->version >= COMPACT_BLOBS) {
		STEP->pcs = BLOB(u64, nmethod_immutable) + BLOB(u32, nmethod_pcs);
		STEP->scopes = BLOB(u64, nmethod_immutable) + BLOB(u32, nmethod_scopes);
		STEP->metadata = BLOB(u64, nmethod_mutable) + BLOB(u32, nmethod_metadata);
	} else {
		STEP->pcs = STEP->blob + BLOB(u32, nmethod_pcs);
		STEP->scopes = BLOB(u64, nmethod_scopes);
		STEP->metadata = STEP->blob + BLOB(u32, nmethod_metadata);
	}
	/* A frame that is to be deoptimized returns to the handler, and keeps its real address. */
	if (is_deopt_handler(f)) {
		STEP->pc = fetch_word(f, STEP->sp + BLOB(s32, nmethod_original_pc));
		STEP->is_interrupted = 0;
		if (STEP->pc - STEP->blob >= STEP->blob_size)
			return IN_NOTHING;
	}
	/* What enters a continuation is, like a native method's wrapper, an nmethod with no table. */
	if (!STEP->pc_count && STEP->is_called_by_java && (vm = runtime_instance(f)) &&
	    fetch_word(f, vm->variables.continuation_return) - STEP->blob < STEP->blob_size)
		return IN_CONTINUATION_ENTRY;
	return IN_NMETHOD;
}

DTL_INLINE u64 read_stub(struct dtl_firing *f)
{
	struct java_vm *vm = runtime_instance(f);

	STEP->name = BLOB(u64, blob_name);
	if (!vm)
		return IN_NOTHING;
	if (vm->variables.return_barrier && STEP->pc == fetch_word(f, vm->variables.return_barrier))
		return IN_RETURN_BARRIER;
#pragma unroll
	for (int n = 0; n < JAVA_STUB_NAMES; n++) {
		if (STEP->name - vm->bias == vm->jumping_stubs[n])
			return IN_JUMPING_STUB;
		if (STEP->name - vm->bias == vm->unpacking_stubs[n])
			return IN_UNPACKING_STUB;
	}
	return IN_STUB;
}

/* Takes what is needed of the blob that was found. Gives an enum java_code. */
DTL_FUNCTION(dtl_java_read_blob, struct dtl_firing *f)
{
	u64 block, size;

	if (!f)
		return IN_NOTHING;
	block = STEP->blob - LAYOUT->block_bytes;
	size = (LAYOUT->block_bytes + LAYOUT->nmethod_bytes) & (JAVA_BLOB_BYTES - 1);
	/* A small stub can lie at the very end of what the heap has committed. */
	if (DTL_READ_USER(runtime_description(f), size, block) &&
	    DTL_READ_USER(runtime_description(f), SMALLEST_BLOCK, block))
		return IN_NOTHING;
	STEP->blob_size = BLOB(u32, blob_size);
	if (!BLOCK(u8, LAYOUT->block_used) || STEP->pc - STEP->blob >= STEP->blob_size)
		return IN_NOTHING;
	if (LAYOUT->version >= COMPACT_BLOBS)
		STEP->code = STEP->blob + BLOB(u32, blob_code);
	else
		STEP->code = BLOB(u64, blob_code);
	STEP->frame_bytes = BLOB(s32, blob_frame_words) > 0 ? 8 * BLOB(u32, blob_frame_words) : 0;
	STEP->frame_complete = BLOB(s16, blob_frame_complete) > 0 ? BLOB(u16, blob_frame_complete) : 0;
	return BLOB(u16, blob_header_size) == LAYOUT->nmethod_bytes ? read_nmethod(f) : read_stub(f);
}

#endif
