#!/usr/bin/env -S dtl -s
/*
 * Who allocates? The bytes that each stack asks malloc and calloc for, and the sizes.
 *
 *     dtl -s allocations.d -p PID
 */

#pragma D option quiet

pid$target:libc:malloc:entry
{
	this->size = arg0;
}

pid$target:libc:calloc:entry
{
	this->size = arg0 * arg1;
}

pid$target:libc:malloc:entry,
pid$target:libc:calloc:entry
{
	@bytes[jstack()] = sum(this->size);
	@sizes = quantize(this->size);
}

END
{
	printa("%4k%@14d bytes\n", @bytes);
	printa("\nSizes asked for:\n%@d", @sizes);
}
