/* What a network probe knows of its event. The translators in d/ read it. */
#ifndef DTL_PACKET_H
#define DTL_PACKET_H

#include "dtl.h"

struct dtl_end {
	u32 address[4]; /* an IPv4 address is mapped into IPv6 */
	u32 port;
};

struct dtl_packet {
	/* Addresses in the kernel, or 0. */
	u64 skb;
	u64 sock;
	u64 device;
	u64 net;
	u64 ip_header;
	u64 transport_header;

	/* The local end and then the remote one, as the packet has them and as the socket does. */
	struct dtl_end wire[2];
	struct dtl_end ends[2];

	u32 length; /* after the IP header; at tcp and udp probes, after its extensions too */
	u32 carried; /* after the extensions */
	u32 seq;
	u32 ack;
	s32 owner;
	u16 window;
	u8 offset;
	u8 flags;
	u8 version;
	u8 protocol;
	u8 inbound;
	u8 state;
	u8 is_full; /* sock is a whole socket, not what a handshake or TIME-WAIT makes do with */
	u8 is_local;
	u8 is_retransmit;
	u8 lacks_addresses;
};

#endif
