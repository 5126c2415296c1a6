#!/usr/bin/env -S dtl -s
/*
 * Who writes all that? Bytes written, by descriptor and stack.
 *
 *     dtl -s writes.d -p PID
 */

#pragma D option quiet

syscall::write:entry, syscall::writev:entry, syscall::pwrite64:entry,
syscall::sendto:entry, syscall::sendmsg:entry
/targeted/
{
	self->writing = 1;
	self->fd = (int)arg0;
}

syscall::write:return, syscall::writev:return, syscall::pwrite64:return,
syscall::sendto:return, syscall::sendmsg:return
/self->writing/
{
	if (!errno)
		@bytes[self->fd, jstack()] = sum(arg0);
	self->writing = 0;
}

END
{
	printa("\ndescriptor %d: %@d bytes%4k", @bytes);
}
