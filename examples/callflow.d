#!/usr/bin/env -S dtl -s
/*
 * What does this function do? The calls made within its module during one call of it, indented.
 *
 *     dtl -s callflow.d -p PID MODULE FUNCTION
 */

#pragma D option flowindent

int chosen;
self int depth;

pid$target:$1:$2:entry
/self->depth || !chosen/
{
	chosen = 1;
	self->depth++;
}

pid$target:$1::entry,
pid$target:$1::return
/self->depth/
{
}

pid$target:$1:$2:return
/self->depth && --self->depth == 0/
{
	exit(0);
}
