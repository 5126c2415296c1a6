#!/usr/bin/env -S dtl -s
/*
 * Which files can it not open? Each path, with the error number and the stack that tried.
 *
 *     dtl -s failedopens.d -c COMMAND
 */

#pragma D option quiet

syscall::openat:entry
/targeted/
{
	self->path = arg1;
}

/* The path is read at the return, when the kernel has brought its page in. */
syscall::openat:return
/self->path/
{
	if (errno)
		@failures[copyinstr(self->path), errno, jstack()] = count();
	self->path = 0;
}

END
{
	printa("\n%s: errno %d, %@d times%4k", @failures);
}
