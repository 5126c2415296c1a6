#!/usr/bin/env -S dtl -s
/*
 * What leaks? The bytes allocated while tracing and not yet freed, by the stack that asked for
 * them. C++'s new and delete are seen through the malloc and free that they call.
 *
 *     dtl -s leaks.d -c COMMAND
 *     dtl -s leaks.d -p PID -o leaks.html
 */

#pragma D option quiet
#pragma D option aggskipzero

int64_t size_of[pid_t, uintptr_t];
self int depth;
self int64_t size, old_size;
self uintptr_t result_at, old_block;

/* The allocator's functions call each other. Only the outermost call, at depth 1, counts. */
pid$target:libc:malloc:entry,
pid$target:libc:calloc:entry,
pid$target:libc:realloc:entry,
pid$target:libc:posix_memalign:entry,
pid$target:libc:aligned_alloc:entry,
pid$target:libc:memalign:entry,
pid$target:libc:valloc:entry
/++self->depth == 1/
{
	self->stack = jstack();
	self->size = arg1;	/* the clauses below correct this for the others */
}

pid$target:libc:malloc:entry,
pid$target:libc:valloc:entry
/self->depth == 1/
{
	self->size = arg0;
}

pid$target:libc:calloc:entry
/self->depth == 1/
{
	self->size = arg0 * arg1;
}

pid$target:libc:posix_memalign:entry
/self->depth == 1/
{
	self->size = arg2;
	self->result_at = arg0;
}

pid$target:libc:malloc:return,
pid$target:libc:calloc:return,
pid$target:libc:realloc:return,
pid$target:libc:posix_memalign:return,
pid$target:libc:aligned_alloc:return,
pid$target:libc:memalign:return,
pid$target:libc:valloc:return
/self->depth && --self->depth == 0/
{
	this->block = (uintptr_t)arg1;
	if (self->result_at)
		this->block = (int)arg1 ? 0 : *(uintptr_t *)copyin(self->result_at, sizeof (uintptr_t));

	if (this->block && self->size) {
		size_of[pid, this->block] = self->size;
		stack_of[pid, this->block] = self->stack;
		@leaked_bytes[self->stack] = sum(self->size);
	}
	self->result_at = 0;
}

pid$target:libc:realloc:entry
{
	self->old_block = arg0;
	self->old_size = size_of[pid, arg0];
	self->old_stack = stack_of[pid, arg0];
}

/* A block is let go at the entry: by the return, another thread may have been given its address. */
pid$target:libc:free:entry,
pid$target:libc:realloc:entry
/size_of[pid, arg0]/
{
	@leaked_bytes[stack_of[pid, arg0]] = sum(-size_of[pid, arg0]);
	size_of[pid, arg0] = 0;
	stack_of[pid, arg0] = 0;
}

/* A realloc that failed has left the old block as it was. */
pid$target:libc:realloc:return
/!arg1 && self->size && self->old_size/
{
	size_of[pid, self->old_block] = self->old_size;
	stack_of[pid, self->old_block] = self->old_stack;
	@leaked_bytes[self->old_stack] = sum(self->old_size);
}

END
{
	printa("%4k%@14d bytes leaked\n", @leaked_bytes);
}
