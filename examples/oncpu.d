#!/usr/bin/env -S dtl -s
/*
 * Where does the CPU time go? Whole stacks, sampled 997 times a second, the kernel's included.
 *
 *     dtl -s oncpu.d -p PID -o oncpu.html
 */

#pragma D option quiet

profile-997
/targeted/
{
	@samples[stack(), jstack()] = count();
}
