/*
 * The tcp, udp and ip providers. dtl/providers/network/provider.py defines each probe's row, as
 * ROW_TCP_SEND and so on. A tracepoint's program has a function work out which probes the event is,
 * as a set of rows, and fires them all with one firing.
 */
#include "packets.h"

#define PROBE(row) enabled(DTL_MAP(network_probes), row)
#define ROW(name) (1ull << ROW_##name)

#define AF_PACKET 17
#define SOCK_RAW 3
#define ETH_P_8021Q 0x8100
#define ETH_P_8021AD 0x88a8
#define PACKET_BROADCAST 1
#define PACKET_MULTICAST 2
#define SWITCH_PORT (1 << 9 | 1 << 10) /* IFF_BRIDGE_PORT and IFF_OVS_DATAPATH */
#define MOST_ANCESTORS 65536

/* dtl's own network namespace. Until dtl_net_start has run, nothing fires. */
struct net_scope {
	u64 net;
	u64 is_first;
};

/* The last packet that a CPU sent, and the device to which IP gave it. */
struct last_sent {
	u64 digest;
	u64 device;
};

DTL_INLINE int is_watched(u64 net)
{
	struct net_scope *scope = DTL_DATA(net_scope);

	return scope->is_first || (net && net == scope->net);
}

DTL_INLINE u64 net_of_task(u64 task)
{
	return DTL_KERNEL(u64, DTL_KERNEL(u64, task + DTL_OFFSET(task_struct, nsproxy)) +
				       DTL_OFFSET(nsproxy, net_ns));
}

DTL_STATIC(dtl_ancestor_step, u64 n, u64 *task)
{
	u64 parent = DTL_KERNEL(u64, *task + DTL_OFFSET(task_struct, real_parent));

	if (parent == *task)
		return 1;
	*task = parent;
	return 0;
}

DTL_STATIC(dtl_survey_socket, u64 n, u64 *link)
{
	u64 sock = next_socket(link);

	if (!sock)
		return 1;
	if (is_watched(net_of(sock)))
		dtl_learn_connection(sock);
	return 0;
}

DTL_STATIC(dtl_survey_bucket, u64 n, u64 *first)
{
	u64 link = *first + n * DTL_SIZEOF(inet_ehash_bucket);

	bpf_loop(LONGEST_CHAIN, DTL_CALLBACK(dtl_survey_socket), &link, 0);
	return 0;
}

/* dtl runs this once. It finds the namespace, and the connections that are older than the trace. */
DTL_PROGRAM(dtl_net_start, u64 *unused)
{
	struct net_scope *scope = DTL_DATA(net_scope);
	u64 task = bpf_get_current_task(), net = net_of_task(task), tables = tcp_tables(net);
	u64 first = connection_bucket(tables, 0);
	u32 buckets = DTL_KERNEL(u32, tables + DTL_OFFSET(inet_hashinfo, ehash_mask)) + 1;

	bpf_loop(MOST_ANCESTORS, DTL_CALLBACK(dtl_ancestor_step), &task, 0);
	scope->is_first = !DTL_KERNEL(u32, task + DTL_OFFSET(task_struct, pid)) && net == net_of_task(task);
	scope->net = net;
	if (DTL_CONST(net_finds_connections))
		bpf_loop(buckets, DTL_CALLBACK(dtl_survey_bucket), &first, 0);
	return 0;
}

/* argN is the kernel's own object. args[N] is translated from that, or from the struct dtl_packet. */
DTL_IMPORT(dtl_net_arguments, struct dtl_firing *f, u64 row, u64 old_state);
DTL_FUNCTION(dtl_net_arguments, struct dtl_firing *f, u64 row, u64 old_state)
{
	struct dtl_packet *p;

	if (!f)
		return 0;
	p = PACKET(f);
	set_argument(f, 0, p->skb);
	f->arg[1] = p->sock;
	f->arg[2] = p->ip_header;
	f->typed[1] = f->typed[2] = f->typed[3] = f->typed[4] = (u64)p;
	if (row == ROW_IP_SEND || row == ROW_IP_RECEIVE) {
		set_argument(f, 3, p->device);
		set_argument(f, 4, p->version == 4 ? p->ip_header : 0);
		set_argument(f, 5, p->version == 6 ? p->ip_header : 0);
		return 0;
	}
	f->arg[3] = p->is_full ? p->sock : 0;
	f->arg[4] = p->transport_header;
	if (p->protocol == IPPROTO_UDP)
		f->typed[4] = p->transport_header;
	set_argument(f, 5, old_state);
	return 0;
}

DTL_INLINE void fire_row(struct dtl_firing *f, void *context, u64 rows, u32 row, u64 old_state)
{
	struct enabling *probe = rows >> row & 1 ? PROBE(row) : NULL;
	u32 length = PACKET(f)->length;

	if (!probe)
		return;
	dtl_net_arguments(f, row, old_state);
	offer(f, probe, VALUE_CAUSED, !f->bystander);
	if (probe->needs & DTL_NEEDS_KERNEL_STACK && !f->kernel_depth)
		take_stack_at_tracepoint(f, context, DTL_MAP(tracing_code));
	if (row != ROW_IP_SEND && row != ROW_IP_RECEIVE)
		PACKET(f)->length = PACKET(f)->carried;
	dtl_fire(f, probe->probe, probe->group);
	PACKET(f)->length = length;
}

/* Whether the running thread is the cause. If not, the firing says so. */
DTL_INLINE int settle_cause(struct dtl_firing *f)
{
	if (!in_interrupt() && current_is_visible())
		return 1;
	not_the_cause(f);
	return 0;
}

/* The rows that a parsed packet is, of those for its direction, if any of them is enabled. */
DTL_INLINE u64 rows_of(struct dtl_packet *p, u64 parsed, u64 ip, u64 tcp, u64 udp)
{
	if (parsed == PARSED_PAGED)
		__sync_fetch_and_add(&DTL_CONTROL->packet_drops, 1);
	if (parsed == PARSED_TRANSPORT)
		ip |= p->protocol == IPPROTO_TCP ? tcp : udp;
	else if (parsed != PARSED_IP)
		return 0;
	return ip;
}

/* A VLAN, a bond or a bridge hands a packet on to another device, at once and on the same CPU. */
DTL_INLINE int was_just_sent(struct dtl_packet *p)
{
	u32 cpu = bpf_get_smp_processor_id();
	struct last_sent *last = bpf_map_lookup_elem(DTL_MAP(net_last_sent), &cpu);
	u64 digest = stir(digest_of(p->ip_header, p->wire), (u64)p->seq << 32 | p->length);

	digest = stir(digest, DTL_KERNEL(u64, p->ip_header));
	if (!last)
		return 0;
	if (last->digest == digest && last->device != p->device)
		return 1;
	last->digest = digest;
	last->device = p->device;
	return 0;
}

DTL_INLINE int is_sent_again(struct dtl_packet *p)
{
	return p->is_full && (p->carried > p->offset || p->flags & (TH_SYN | TH_FIN)) &&
	       (s32)(p->seq - DTL_KERNEL(u32, p->sock + DTL_OFFSET(tcp_sock, snd_nxt))) < 0 &&
	       DTL_KERNEL(u32, p->sock + DTL_OFFSET(tcp_sock, total_retrans));
}

DTL_IMPORT(dtl_net_sent, struct dtl_firing *f, u64 type);
DTL_FUNCTION(dtl_net_sent, struct dtl_firing *f, u64 type)
{
	u64 at, rows, sock;
	struct dtl_packet *p;

	if (!f)
		return 0;
	p = PACKET(f);
	at = DTL_KERNEL(u64, p->skb + DTL_OFFSET(sk_buff, head)) +
	     DTL_KERNEL(u16, p->skb + DTL_OFFSET(sk_buff, network_header));
	rows = rows_of(p, dtl_parse_packet(f, at, type), ROW(IP_SEND), ROW(TCP_SEND), ROW(UDP_SEND));
	if (!rows || (p->protocol == IPPROTO_TCP && !DTL_CONST(net_follows_tcp)) || was_just_sent(p))
		return 0;
	sock = DTL_KERNEL(u64, p->skb + DTL_OFFSET(sk_buff, sk));
	if (sock && family_of(sock) == AF_PACKET)
		return 0;
	if (sock) {
		int full = is_full(state_of(sock));
		u16 protocol = full ? DTL_KERNEL(u16, sock + DTL_OFFSET(sock, sk_protocol)) : IPPROTO_TCP;

		if (full && DTL_KERNEL(u16, sock + DTL_OFFSET(sock, sk_type)) == SOCK_RAW) {
			/* A process's packet bypasses TCP and UDP. The kernel's is a reset or the like. */
			u64 socket = DTL_KERNEL(u64, sock + DTL_OFFSET(sock, sk_socket));

			if (DTL_KERNEL(u64, socket + DTL_OFFSET(socket, file)))
				rows = ROW(IP_SEND);
			if (rows != ROW(IP_SEND) || p->protocol == IPPROTO_TCP || p->protocol != protocol ||
			    !DTL_KERNEL(u64, socket + DTL_OFFSET(socket, file)))
				sock = 0;
		} else if (protocol != p->protocol) {
			sock = 0; /* this is a tunnel's packet, and that the socket of the one inside */
		} else if (net_of(sock) != p->net) {
			return 0; /* on its way out from another namespace, as through a macvlan */
		}
	}
	if (!(rows & ROW(TCP_SEND))) {
		dtl_set_socket(f, sock, settle_cause(f));
		return rows;
	}
	if (sock && state_of(sock) != LISTEN && state_of(sock) != CLOSE)
		remember(DTL_MAP(net_connections), digest_of(p->net, p->wire), place_of(sock));
	dtl_set_socket(f, sock ?: find_connection(p), settle_cause(f) && sock);
	p->is_retransmit = is_sent_again(p);
	if ((p->flags & (TH_SYN | TH_ACK)) == TH_SYN && !p->is_retransmit)
		rows |= ROW(TCP_CONNECT_REQUEST);
	if (p->flags == (TH_RST | TH_ACK) && !p->seq) /* the answer to a segment without an ACK */
		rows |= ROW(TCP_ACCEPT_REFUSED);
	return rows;
}

DTL_INLINE struct dtl_firing *begin_packet(u64 skb, u64 type)
{
	u64 device = DTL_KERNEL(u64, skb + DTL_OFFSET(sk_buff, dev));
	u64 net = DTL_KERNEL(u64, device + DTL_OFFSET(net_device, nd_net));
	struct dtl_firing *f;

	if ((type != ETH_P_IP && type != ETH_P_IPV6) || !(f = begin_event(DTL_HOOK_TRACEPOINT)))
		return NULL;
	new_packet(f, net)->skb = skb;
	PACKET(f)->device = device;
	return f;
}

DTL_INLINE int is_on_watched_device(u64 skb)
{
	u64 device = DTL_KERNEL(u64, skb + DTL_OFFSET(sk_buff, dev));

	return is_watched(DTL_KERNEL(u64, device + DTL_OFFSET(net_device, nd_net)));
}

/* Unlike net_dev_start_xmit, net_dev_queue runs in the sender. A forwarded packet has an skb_iif. */
DTL_PROGRAM(dtl_net_send, u64 *context)
{
	u64 skb = context[0], type, rows;
	struct dtl_firing *f;

	if (!is_on_watched_device(skb) || DTL_KERNEL(u32, skb + DTL_OFFSET(sk_buff, skb_iif)))
		return 0;
	type = ntohs(DTL_KERNEL(u16, skb + DTL_OFFSET(sk_buff, protocol)));
	if (!(f = begin_packet(skb, type)))
		return 0;
	rows = dtl_net_sent(f, type);
	fire_row(f, context, rows, ROW_TCP_CONNECT_REQUEST, 0);
	fire_row(f, context, rows, ROW_TCP_SEND, 0);
	fire_row(f, context, rows, ROW_TCP_ACCEPT_REFUSED, 0);
	fire_row(f, context, rows, ROW_UDP_SEND, 0);
	fire_row(f, context, rows, ROW_IP_SEND, 0);
	dtl_leave(f);
	return 0;
}

DTL_INLINE int is_for_this_host(struct dtl_firing *f)
{
	struct dtl_packet *p = PACKET(f);
	u8 kind = DTL_KERNEL(u8, p->skb + DTL_OFFSET(sk_buff, pkt_type)) & 7;
	const u32 *to = p->wire[LOCAL].address;

	return p->is_local || kind == PACKET_BROADCAST || kind == PACKET_MULTICAST ||
	       (p->version == 4 ? (u8)to[3] >= 224 : (u8)to[0] == 0xff) || has_local_address(f);
}

DTL_IMPORT(dtl_net_received, struct dtl_firing *f, u64 at, u64 type);
DTL_FUNCTION(dtl_net_received, struct dtl_firing *f, u64 at, u64 type)
{
	struct dtl_packet *p;
	u64 rows, sock = 0;

	if (!f)
		return 0;
	p = PACKET(f);
	p->inbound = 1;
	rows = rows_of(p, dtl_parse_packet(f, at, type), ROW(IP_RECEIVE), ROW(TCP_RECEIVE),
		       ROW(UDP_RECEIVE));
	if (!rows || (p->protocol == IPPROTO_TCP && !DTL_CONST(net_follows_tcp)))
		return 0;
	if (rows & ROW(TCP_RECEIVE))
		sock = find_connection(p);
	if (!sock && !is_for_this_host(f))
		return 0;
	if (rows & ROW(TCP_RECEIVE)) {
		/* A SYN may begin a new connection between the ends of one that is in TIME-WAIT. */
		if (!sock || ((p->flags & (TH_SYN | TH_ACK)) == TH_SYN && state_of(sock) == TIME_WAIT))
			sock = dtl_find_listener(f) ?: sock;
	} else if (rows & ROW(UDP_RECEIVE) && !(sock = find_udp_socket(f))) {
		rows = ROW(IP_RECEIVE);
	}
	not_the_cause(f);
	dtl_set_socket(f, sock, 0);
	return rows;
}

/* A bridge takes in again, on its own device, those of its ports' packets that are for this host. */
DTL_PROGRAM(dtl_net_receive, u64 *context)
{
	u64 skb = context[0], device, at, type, rows;
	struct dtl_firing *f;

	if (!is_on_watched_device(skb))
		return 0;
	device = DTL_KERNEL(u64, skb + DTL_OFFSET(sk_buff, dev));
	if (DTL_KERNEL(u32, device + DTL_OFFSET(net_device, priv_flags)) & SWITCH_PORT)
		return 0;
	at = DTL_KERNEL(u64, skb + DTL_OFFSET(sk_buff, data));
	type = ntohs(DTL_KERNEL(u16, skb + DTL_OFFSET(sk_buff, protocol)));
#pragma unroll
	for (int tags = 0; tags < 2; tags++) {
		if (type == ETH_P_8021Q || type == ETH_P_8021AD) {
			type = ntohs(DTL_KERNEL(u16, at + 2));
			at += 4;
		}
	}
	if (!(f = begin_packet(skb, type)))
		return 0;
	rows = dtl_net_received(f, at, type);
	fire_row(f, context, rows, ROW_IP_RECEIVE, 0);
	fire_row(f, context, rows, ROW_TCP_RECEIVE, 0);
	fire_row(f, context, rows, ROW_UDP_RECEIVE, 0);
	dtl_leave(f);
	return 0;
}

/* A socket that enters TIME-WAIT is said to close, once a smaller one has taken its place. */
DTL_INLINE u64 successor_of(struct dtl_packet *p, u64 sock, u64 old)
{
	u64 place = (place_of(sock) & ~0xffff0000ull) | p->wire[LOCAL].port << 16;

	if (old != FIN_WAIT1 && old != FIN_WAIT2 && old != CLOSING)
		return 0;
	sock = dtl_connection_at(p->net, place);
	return sock && state_of(sock) == TIME_WAIT ? sock : 0;
}

DTL_IMPORT(dtl_net_changed, struct dtl_firing *f, u64 sock, u64 old, u64 new);
DTL_FUNCTION(dtl_net_changed, struct dtl_firing *f, u64 sock, u64 old, u64 new)
{
	/* Only an accepted socket has a backlog, its listener's; and it has no file at first. */
	int accepted = DTL_KERNEL(u32, sock + DTL_OFFSET(sock, sk_max_ack_backlog)) ||
		       !DTL_KERNEL(u64, sock + DTL_OFFSET(sock, sk_socket));
	u64 successor, caused;
	struct dtl_packet *p;

	if (!f)
		return 0;
	p = PACKET(f);
	accepted = accepted && old == SYN_RECV;
	dtl_describe_connection(f, sock, accepted);
	caused = settle_cause(f);
	if (old == LISTEN && new == SYN_RECV) {
		remember(DTL_MAP(net_owners), sock, known_owner(dtl_find_listener(f)));
		p->lacks_addresses = is_wildcard(p->wire[REMOTE].address);
		caused = 0;
	} else if (old == CLOSE && !caused) {
		remember(DTL_MAP(net_owners), sock, NO_OWNER);
	}
	dtl_set_socket(f, sock, caused && old == CLOSE);
	p->state = new;
	if (new == CLOSE && (successor = successor_of(p, sock, old))) {
		p->state = TIME_WAIT;
		remember(DTL_MAP(net_owners), successor, p->owner);
	}
	if (new != ESTABLISHED)
		return ROW(TCP_STATE_CHANGE);
	return ROW(TCP_STATE_CHANGE) |
	       (accepted ? ROW(TCP_ACCEPT_ESTABLISHED) : ROW(TCP_CONNECT_ESTABLISHED));
}

DTL_PROGRAM(dtl_net_state, u64 *context)
{
	u64 sock = context[0], old = (u32)context[1], new = (u32)context[2], rows;
	struct dtl_firing *f;

	if (old == new || !is_watched(net_of(sock)) ||
	    DTL_KERNEL(u16, sock + DTL_OFFSET(sock, sk_protocol)) != IPPROTO_TCP)
		return 0;
	if (new == ESTABLISHED)
		dtl_learn_connection(sock);
	if (!(f = begin_event(DTL_HOOK_TRACEPOINT)))
		return 0;
	rows = dtl_net_changed(f, sock, old, new);
	fire_row(f, context, rows, ROW_TCP_STATE_CHANGE, old);
	fire_row(f, context, rows, ROW_TCP_CONNECT_ESTABLISHED, 0);
	fire_row(f, context, rows, ROW_TCP_ACCEPT_ESTABLISHED, 0);
	dtl_leave(f);
	return 0;
}

DTL_INLINE struct dtl_firing *begin_segment(u64 sock, u64 inbound)
{
	struct dtl_firing *f = is_watched(net_of(sock)) ? begin_event(DTL_HOOK_TRACEPOINT) : NULL;

	if (!f)
		return NULL;
	settle_cause(f);
	dtl_describe_connection(f, sock, inbound);
	dtl_set_socket(f, sock, 0);
	return f;
}

DTL_INLINE u64 finish_segment(struct dtl_firing *f, void *context, u32 row)
{
	fire_row(f, context, ~0ull, row, 0);
	dtl_leave(f);
	return 0;
}

DTL_PROGRAM(dtl_net_reset, u64 *context)
{
	struct dtl_firing *f;

	if (state_of(context[0]) != SYN_SENT || !(f = begin_segment(context[0], 1)))
		return 0;
	PACKET(f)->flags = TH_RST | TH_ACK;
	return finish_segment(f, context, ROW_TCP_CONNECT_REFUSED);
}

/* Whoever holds the socket when a loss is noticed sends again, so no thread counts as the cause. */
DTL_INLINE u64 finish_retransmit(struct dtl_firing *f, void *context)
{
	not_the_cause(f);
	PACKET(f)->is_retransmit = 1;
	return finish_segment(f, context, ROW_TCP_RETRANSMIT);
}

/* Newer kernels also report an attempt that failed, with its error. */
DTL_PROGRAM(dtl_net_retransmit, u64 *context)
{
	u64 skb = context[1], control = skb + DTL_OFFSET(sk_buff, cb);
	struct dtl_firing *f;

	if (DTL_CONST(retransmit_has_error) && (u32)context[2])
		return 0;
	if (!(f = begin_segment(context[0], 0)))
		return 0;
	PACKET(f)->skb = skb;
	PACKET(f)->seq = DTL_KERNEL(u32, control + DTL_OFFSET(tcp_skb_cb, seq));
	PACKET(f)->flags = DTL_KERNEL(u8, control + DTL_OFFSET(tcp_skb_cb, tcp_flags));
	PACKET(f)->carried += DTL_KERNEL(u32, skb + DTL_OFFSET(sk_buff, len));
	return finish_retransmit(f, context);
}

DTL_PROGRAM(dtl_net_retransmit_synack, u64 *context)
{
	struct dtl_firing *f = begin_segment(context[1], 0);

	if (!f)
		return 0;
	PACKET(f)->flags = TH_SYN | TH_ACK;
	return finish_retransmit(f, context);
}
