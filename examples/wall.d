#!/usr/bin/env -S dtl -s
/*
 * Where does the time go, on the CPU and off it? Every thread's whole stack, running or asleep,
 * sampled 97 times a second.
 *
 *     dtl -s wall.d -p PID -o wall.html
 */

#pragma D option quiet

wall-97
{
	@samples[jstack()] = count();
}
