#!/usr/bin/env -S dtl -s
/*
 * Which stacks take the page faults? A major fault had to read the page from a disk, and a minor one
 * did not.
 *
 *     dtl -s faults.d -p PID -o faults.html
 */

#pragma D option quiet

vminfo:::as_fault, vminfo:::maj_fault
/targeted/
{
	@faults[probename == "maj_fault" ? "major" : "minor", jstack()] = count();
}
