#!/usr/bin/env -S dtl -s
/*
 * Which stacks sent the data that TCP had to send again? Retransmits, by the peer and by the stack
 * that first sent the segment.
 *
 *     dtl -s retransmits.d -p PID
 *
 * A retransmit comes from a timer or an acknowledgement, long after the write, so the stack is kept
 * from then. Data that had to queue has no stack of its own, and is put down to the last thread that
 * sent on its connection.
 */

#pragma D option quiet

/* Segments share a fixed number of places, so that nothing has to be freed as they are acknowledged. */
inline int PLACES = 8191;

tcp:::send
/locals->caused && targeted && !args[3]->tcps_retransmit &&
    (args[2]->ip_plength > args[4]->tcp_offset || args[4]->tcp_flags & (TH_SYN | TH_FIN))/
{
	this->segment = args[1]->cs_cid + args[4]->tcp_seq;
	segments[this->segment % PLACES] = this->segment;
	senders[this->segment % PLACES] = last_sender[args[1]->cs_cid] = jstack();
}

tcp:::retransmit
/last_sender[args[1]->cs_cid]/
{
	this->segment = args[1]->cs_cid + args[4]->tcp_seq;
	this->known = segments[this->segment % PLACES] == this->segment;
	@retransmits[args[3]->tcps_raddr, args[3]->tcps_rport, this->known ? "sent by" : "last sender",
	    this->known ? senders[this->segment % PLACES] : last_sender[args[1]->cs_cid]] = count();
}

tcp:::state-change
/args[3]->tcps_state == TCP_STATE_CLOSED || args[3]->tcps_state == TCP_STATE_TIME_WAIT/
{
	last_sender[args[1]->cs_cid] = 0;
}
