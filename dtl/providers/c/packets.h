/* Fills in a struct dtl_packet, from a packet's headers or from a socket. */
#ifndef DTL_PACKETS_H
#define DTL_PACKETS_H

#include "sockets.h"

#define ETH_P_IP 0x0800
#define ETH_P_IPV6 0x86dd
#define IFF_LOOPBACK 0x8

#define TH_FIN 0x01
#define TH_SYN 0x02
#define TH_RST 0x04
#define TH_ACK 0x10

#define TCP_HEADER_BYTES 20
#define UDP_HEADER_BYTES 8
#define MOST_EXTENSIONS 6

enum extension { HOP_BY_HOP = 0, ROUTING = 43, FRAGMENT = 44, DESTINATION_OPTIONS = 60 };

enum parsed {
	PARSED_NOTHING,
	PARSED_IP, /* it has no TCP or UDP header */
	PARSED_TRANSPORT,
	PARSED_PAGED, /* a header lies in a page of the device's, which has no address to read */
};

DTL_INLINE struct dtl_packet *new_packet(struct dtl_firing *f, u64 net)
{
#pragma unroll
	for (int n = 0; n < sizeof(struct dtl_packet) / 8; n++)
		DTL_SHARED(f->notes[n]) = 0;
	PACKET(f)->net = net;
	PACKET(f)->owner = NO_OWNER;
	PACKET(f)->state = CLOSE;
	return PACKET(f);
}

DTL_INLINE u64 parse_transport(struct dtl_packet *p, u64 at, u64 linear_end)
{
	int is_tcp = p->protocol == IPPROTO_TCP;
	u64 size = is_tcp ? TCP_HEADER_BYTES : UDP_HEADER_BYTES;
	u32 words[4];

	if ((!is_tcp && p->protocol != IPPROTO_UDP) || p->carried < size)
		return PARSED_IP;
	if (at + size > linear_end)
		return PARSED_PAGED;
	bpf_probe_read_kernel(words, sizeof(words), at);
	p->transport_header = at;
	p->wire[LOCAL].port = ntohs(p->inbound ? words[0] >> 16 : words[0]);
	p->wire[REMOTE].port = ntohs(p->inbound ? words[0] : words[0] >> 16);
	if (is_tcp) {
		p->seq = ntohl(words[1]);
		p->ack = ntohl(words[2]);
		p->offset = (words[3] & 0xf0) >> 2;
		p->flags = words[3] >> 8;
		p->window = ntohs(words[3] >> 16);
	} else if (ntohs(words[1]) > p->carried) {
		p->carried = ntohs(words[1]); /* a first fragment stands for the whole datagram */
	}
	return PARSED_TRANSPORT;
}

/* `at` is the IP header of p->skb. A packet of over 64 KiB has 0 for its length there. */
DTL_IMPORT(dtl_parse_packet, struct dtl_firing *f, u64 at, u64 type);
DTL_FUNCTION(dtl_parse_packet, struct dtl_firing *f, u64 at, u64 type)
{
	u64 end, linear_end, size = type == ETH_P_IP ? 20 : 40, header, later_fragment = 0;
	struct dtl_end *source, *destination;
	struct dtl_packet *p;
	u32 words[10];

	if (!f)
		return PARSED_NOTHING;
	p = PACKET(f);
	end = DTL_KERNEL(u64, p->skb + DTL_OFFSET(sk_buff, data)) +
	      DTL_KERNEL(u32, p->skb + DTL_OFFSET(sk_buff, len));
	linear_end = end - DTL_KERNEL(u32, p->skb + DTL_OFFSET(sk_buff, data_len));
	if (at + size > linear_end)
		return at + size > end ? PARSED_NOTHING : PARSED_PAGED;
	bpf_probe_read_kernel(words, sizeof(words), at);
	source = p->inbound ? &p->wire[REMOTE] : &p->wire[LOCAL];
	destination = p->inbound ? &p->wire[LOCAL] : &p->wire[REMOTE];
	p->ip_header = at;
	p->version = words[0] >> 4 & 0xf;
	if (p->version != (type == ETH_P_IP ? 4 : 6))
		return PARSED_NOTHING;
	if (type == ETH_P_IP) {
		u64 total = ntohs(words[0] >> 16) ?: end - at;

		header = 4 * (words[0] & 0xf);
		if (header < size || total < header)
			return PARSED_NOTHING;
		p->length = total - header;
		p->protocol = words[2] >> 8;
		later_fragment = ntohs(words[1] >> 16) & 0x1fff;
		map_address(source->address, words[3]);
		map_address(destination->address, words[4]);
	} else {
		header = size;
		p->length = ntohs(words[1]) ?: end - at - size;
		p->protocol = words[1] >> 16;
		__builtin_memcpy(source->address, &words[2], 16);
		__builtin_memcpy(destination->address, &words[6], 16);
	}
	if (at + header + p->length > end)
		return PARSED_NOTHING;
	end = at + header + p->length;
	at += header;
#pragma unroll
	for (int n = 0; n < MOST_EXTENSIONS; n++) {
		u8 next = p->protocol;
		u32 word;

		if (type == ETH_P_IP || later_fragment || at + 8 > end ||
		    (next != HOP_BY_HOP && next != ROUTING && next != FRAGMENT &&
		     next != DESTINATION_OPTIONS))
			break;
		if (at + 8 > linear_end)
			return PARSED_PAGED;
		word = DTL_KERNEL(u32, at);
		p->protocol = word;
		later_fragment = next == FRAGMENT ? ntohs(word >> 16) >> 3 : 0;
		at += next == FRAGMENT ? 8 : 8 + 8 * (word >> 8 & 0xff);
	}
	p->is_local = !!(DTL_KERNEL(u32, p->device + DTL_OFFSET(net_device, flags)) & IFF_LOOPBACK);
	if (later_fragment || at > end)
		return PARSED_IP;
	p->carried = end - at;
	return parse_transport(p, at, linear_end);
}

/* With no socket to go by, an event in a bystander belongs to the root, and so to no target. */
DTL_INLINE void set_cgroup(struct dtl_firing *f, u64 full_sock)
{
	if (full_sock && DTL_OFFSET(sock_cgroup_data, cgroup) != DTL_MISSING) {
		f->cgroup = DTL_KERNEL(u64, full_sock + DTL_OFFSET(sock, sk_cgrp_data) +
						    DTL_OFFSET(sock_cgroup_data, cgroup));
	} else if (f->bystander) {
		u64 any = dtl_cgroup_of(bpf_get_current_task());

		f->cgroup = DTL_KERNEL(u64, any + DTL_OFFSET(cgroup, root)) + DTL_OFFSET(cgroup_root, cgrp);
	}
}

/*
 * Says whose the event is, once `wire` is known. `sock` may be 0. If `caused`, the running thread is
 * using that socket.
 */
DTL_IMPORT(dtl_set_socket, struct dtl_firing *f, u64 sock, u64 caused);
DTL_FUNCTION(dtl_set_socket, struct dtl_firing *f, u64 sock, u64 caused)
{
	struct dtl_packet *p;
	u64 key;
	u8 state;

	if (!f)
		return 0;
	p = PACKET(f);
	p->ends[LOCAL] = p->wire[LOCAL];
	p->ends[REMOTE] = p->wire[REMOTE];
	if (!sock || sock == SHARED_PORT) {
		p->state = sock ? LISTEN : CLOSE;
		set_cgroup(f, 0);
		return 0;
	}
	state = state_of(sock);
	p->sock = sock;
	p->is_full = is_full(state);
	p->state = state == NEW_SYN_RECV ? SYN_RECV : state;
	if (p->protocol == IPPROTO_TCP && p->device && state != LISTEN && state != CLOSE)
		read_ends(p->ends, sock); /* NAT may have changed the packet's */
	if (state == NEW_SYN_RECV)
		sock = DTL_KERNEL(u64, sock + DTL_OFFSET(sock_common, skc_listener));
	set_cgroup(f, state == TIME_WAIT ? 0 : sock);
	key = owner_key(sock, p->protocol);
	if (caused) {
		p->owner = dtl_task_pid(bpf_get_current_task()) ?: NO_OWNER;
		remember(DTL_MAP(net_owners), key, p->owner);
	} else {
		p->owner = known_owner(key);
	}
	return 0;
}

DTL_INLINE int is_loopback_address(const u32 *address)
{
	return is_ipv4(address) ? (u8)address[3] == 127 :
				  !(address[0] | address[1] | address[2]) && address[3] == ntohl(1);
}

/* For a tracepoint that has no packet: the header that a segment of this connection would have. */
DTL_IMPORT(dtl_describe_connection, struct dtl_firing *f, u64 sock, u64 inbound);
DTL_FUNCTION(dtl_describe_connection, struct dtl_firing *f, u64 sock, u64 inbound)
{
	struct dtl_packet *p;
	u32 sent, received;

	if (!f)
		return 0;
	p = new_packet(f, net_of(sock));
	read_ends(p->wire, sock);
	p->inbound = inbound;
	p->version = is_ipv4(p->wire[REMOTE].address) ? 4 : 6;
	p->protocol = IPPROTO_TCP;
	p->length = p->carried = p->offset = TCP_HEADER_BYTES;
	p->flags = TH_ACK;
	p->is_local = is_loopback_address(p->wire[REMOTE].address) ||
		      same_address(p->wire[LOCAL].address, p->wire[REMOTE].address);
	if (state_of(sock) == NEW_SYN_RECV) {
		p->seq = DTL_KERNEL(u32, sock + DTL_OFFSET(tcp_request_sock, snt_isn));
		p->ack = DTL_KERNEL(u32, sock + DTL_OFFSET(tcp_request_sock, rcv_nxt));
		return 0;
	}
	/* A socket gives up its port just before it is said to be closed. */
	p->wire[LOCAL].port = ntohs(DTL_KERNEL(u16, sock + DTL_OFFSET(inet_sock, inet_sport)));
	sent = DTL_KERNEL(u32, sock + DTL_OFFSET(tcp_sock, snd_nxt));
	received = DTL_KERNEL(u32, sock + DTL_OFFSET(tcp_sock, rcv_nxt));
	p->seq = inbound ? received : sent;
	p->ack = inbound ? sent : received;
	return 0;
}

#endif
