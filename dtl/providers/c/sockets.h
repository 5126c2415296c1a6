/*
 * Finds the socket that a packet is for. No tracepoint has both, and a tracing program may not call
 * the kernel's own lookups, so these read its hash tables. They take no lock, as the kernel's do not.
 */
#ifndef DTL_SOCKETS_H
#define DTL_SOCKETS_H

#include "events.h"
#include "packet.h"

#define PACKET(f) ((struct dtl_packet *)(f)->notes)
_Static_assert(sizeof(struct dtl_packet) <= 8 * DTL_NOTES, "a packet lies in the firing's notes");

#define LOCAL 0
#define REMOTE 1
#define MAPPED 0xffff0000 /* the third word of ::ffff:0.0.0.0 */
#define NO_OWNER (-1)

#define AF_INET 2
#define AF_INET6 10
#define IPPROTO_TCP 6
#define IPPROTO_UDP 17
#define IPV6_ONLY_BIT 0x20

enum tcp_state {
	ESTABLISHED = 1, SYN_SENT, SYN_RECV, FIN_WAIT1, FIN_WAIT2, TIME_WAIT, CLOSE, CLOSE_WAIT,
	LAST_ACK, LISTEN, CLOSING, NEW_SYN_RECV,
};

#define LONGEST_CHAIN 4096
#define MOST_ADDRESSES 65536
#define ADDRESS_VERDICT_NS 100000000

#define ntohs __builtin_bswap16
#define ntohl __builtin_bswap32

DTL_INLINE u64 net_of(u64 sock)
{
	return DTL_KERNEL(u64, sock + DTL_OFFSET(sock_common, skc_net));
}

DTL_INLINE u8 state_of(u64 sock)
{
	return DTL_KERNEL(u8, sock + DTL_OFFSET(sock_common, skc_state));
}

DTL_INLINE u16 family_of(u64 sock)
{
	return DTL_KERNEL(u16, sock + DTL_OFFSET(sock_common, skc_family));
}

DTL_INLINE int is_full(u8 state)
{
	return state != TIME_WAIT && state != NEW_SYN_RECV;
}

DTL_INLINE void map_address(u32 *address, u32 ipv4)
{
	address[0] = address[1] = 0;
	address[2] = MAPPED;
	address[3] = ipv4;
}

DTL_INLINE int is_ipv4(const u32 *address)
{
	return !(address[0] | address[1] | (address[2] ^ MAPPED));
}

DTL_INLINE int is_wildcard(const u32 *address)
{
	return !(address[0] | address[1] | address[3]) && (!address[2] || address[2] == MAPPED);
}

DTL_INLINE int same_address(const u32 *one, const u32 *other)
{
	return !((one[0] ^ other[0]) | (one[1] ^ other[1]) | (one[2] ^ other[2]) | (one[3] ^ other[3]));
}

/* An IPv6 socket with an IPv4 peer gets its own mapped address only after it has sent its SYN. */
DTL_INLINE void read_ends(struct dtl_end *ends, u64 sock)
{
	u32 ports = DTL_KERNEL(u32, sock + DTL_OFFSET(sock_common, skc_portpair));

	ends[LOCAL].port = ports >> 16;
	ends[REMOTE].port = ntohs(ports);
	if (family_of(sock) == AF_INET6) {
		bpf_probe_read_kernel(ends[LOCAL].address, 16,
				      sock + DTL_OFFSET(sock_common, skc_v6_rcv_saddr));
		bpf_probe_read_kernel(ends[REMOTE].address, 16,
				      sock + DTL_OFFSET(sock_common, skc_v6_daddr));
		if (!is_ipv4(ends[REMOTE].address))
			return;
	}
	map_address(ends[LOCAL].address, DTL_KERNEL(u32, sock + DTL_OFFSET(sock_common, skc_rcv_saddr)));
	map_address(ends[REMOTE].address, DTL_KERNEL(u32, sock + DTL_OFFSET(sock_common, skc_daddr)));
}

DTL_INLINE u64 stir(u64 digest, u64 word)
{
	digest = (digest ^ word) * 0x9e3779b97f4a7c15;
	return digest ^ digest >> 29;
}

DTL_INLINE u64 stir_address(u64 digest, const u32 *address)
{
	digest = stir(digest, (u64)address[0] << 32 | address[1]);
	return stir(digest, (u64)address[2] << 32 | address[3]);
}

DTL_INLINE u64 digest_of(u64 net, const struct dtl_end *ends)
{
	u64 digest = stir(stir(0, net), ends[LOCAL].port << 16 | ends[REMOTE].port);

	return stir_address(stir_address(digest, ends[LOCAL].address), ends[REMOTE].address);
}

/* A chain of sockets ends with NULL, or with an odd number. This gives 0 for either. */
DTL_INLINE u64 next_socket(u64 *link)
{
	u64 node = DTL_KERNEL(u64, *link);

	*link = node;
	return node && !(node & 1) ? node - DTL_OFFSET(sock_common, skc_node) : 0;
}

DTL_INLINE u64 tcp_tables(u64 net)
{
	u64 row = net + DTL_OFFSET(net, ipv4) + DTL_OFFSET(netns_ipv4, tcp_death_row);

	return DTL_KERNEL(u64, row + DTL_OFFSET(inet_timewait_death_row, hashinfo));
}

DTL_INLINE u64 connection_bucket(u64 tables, u32 hash)
{
	hash &= DTL_KERNEL(u32, tables + DTL_OFFSET(inet_hashinfo, ehash_mask));
	return DTL_KERNEL(u64, tables + DTL_OFFSET(inet_hashinfo, ehash)) +
	       hash * DTL_SIZEOF(inet_ehash_bucket);
}

/*
 * Connections are hashed with a secret, so the map net_connections remembers each one's "place": its
 * hash and its ports. That stays right as one socket takes over from another, after the handshake
 * and in TIME-WAIT, and leads to nothing once the connection is gone.
 */
DTL_INLINE u64 place_of(u64 sock)
{
	return (u64)DTL_KERNEL(u32, sock + DTL_OFFSET(sock_common, skc_hash)) << 32 |
	       DTL_KERNEL(u32, sock + DTL_OFFSET(sock_common, skc_portpair));
}

DTL_INLINE void remember(void *map, u64 key, u64 value)
{
	u64 *known = bpf_map_lookup_elem(map, &key);

	if (!known || *known != value)
		bpf_map_update_elem(map, &key, &value, BPF_ANY);
}

DTL_IMPORT(dtl_learn_connection, u64 sock);
DTL_FUNCTION(dtl_learn_connection, u64 sock)
{
	struct dtl_end ends[2];

	read_ends(ends, sock);
	remember(DTL_MAP(net_connections), digest_of(net_of(sock), ends), place_of(sock));
	return 0;
}

struct connection_search {
	u64 link, net, place, found;
};

DTL_STATIC(dtl_connection_step, u64 n, struct connection_search *search)
{
	u64 sock = next_socket(&search->link);

	if (sock && (place_of(sock) != search->place || net_of(sock) != search->net))
		return 0;
	search->found = sock;
	return 1;
}

DTL_IMPORT(dtl_connection_at, u64 net, u64 place);
DTL_FUNCTION(dtl_connection_at, u64 net, u64 place)
{
	struct connection_search search = {connection_bucket(tcp_tables(net), place >> 32), net, place};

	bpf_loop(LONGEST_CHAIN, DTL_CALLBACK(dtl_connection_step), &search, 0);
	return search.found;
}

DTL_INLINE u64 find_connection(struct dtl_packet *p)
{
	u64 key = digest_of(p->net, p->wire);
	u64 *place = bpf_map_lookup_elem(DTL_MAP(net_connections), &key);

	return place ? dtl_connection_at(p->net, *place) : 0;
}

/* Listeners and UDP sockets: the one that is bound most exactly gets the packet. */
struct bound_search {
	u64 link, net, found;
	u64 best; /* 0 until some socket fits */
	struct dtl_end wire[2];
};

#define SHARED_PORT 1 /* in place of a socket: several fit equally, as with SO_REUSEPORT */

DTL_STATIC(dtl_bound_step, u64 n, struct bound_search *search)
{
	u64 sock = next_socket(&search->link), score = 1;
	struct dtl_end ends[2], *wire = search->wire;

	if (!sock)
		return 1;
	if (net_of(sock) != search->net)
		return 0;
	read_ends(ends, sock);
	if (ends[LOCAL].port != wire[LOCAL].port)
		return 0;
	if (is_ipv4(ends[LOCAL].address)) {
		if (!is_ipv4(wire[LOCAL].address))
			return 0;
		score += 1;
	} else if (is_ipv4(wire[LOCAL].address) &&
		   DTL_KERNEL(u8, sock + DTL_OFFSET(sock_common, skc_ipv6only)) & IPV6_ONLY_BIT) {
		return 0;
	}
	if (same_address(ends[LOCAL].address, wire[LOCAL].address))
		score += 2;
	else if (!is_wildcard(ends[LOCAL].address))
		return 0;
	if (ends[REMOTE].port) {
		if (ends[REMOTE].port != wire[REMOTE].port ||
		    !same_address(ends[REMOTE].address, wire[REMOTE].address))
			return 0;
		score += 4;
	}
	if (score >= search->best) {
		search->found = score > search->best ? sock : SHARED_PORT;
		search->best = score;
	}
	return 0;
}

DTL_IMPORT(dtl_bound_socket, struct dtl_firing *f, u64 bucket);
DTL_FUNCTION(dtl_bound_socket, struct dtl_firing *f, u64 bucket)
{
	struct bound_search search = {bucket};

	if (!f)
		return 0;
	search.net = PACKET(f)->net;
	search.wire[LOCAL] = PACKET(f)->wire[LOCAL];
	search.wire[REMOTE] = PACKET(f)->wire[REMOTE];
	bpf_loop(LONGEST_CHAIN, DTL_CALLBACK(dtl_bound_step), &search, 0);
	return search.found;
}

/* The kernel hashes a listener's address with Bob Jenkins's lookup3. */
#define ROTATED(word, bits) ((word) << (bits) | (word) >> (32 - (bits)))
#define MIX(x, y, z, bits) (x -= y, x ^= ROTATED(y, bits), y += z)
#define FOLD(x, y, bits) (x ^= y, x -= ROTATED(y, bits))

DTL_INLINE u32 hash_address(const u32 *address, u32 seed)
{
	int is_short = is_ipv4(address);
	u32 a = 0xdeadbeef + (is_short ? 4 : 16) + seed, b = a, c = a;

	if (!is_short) {
		a += address[0], b += address[1], c += address[2];
		MIX(a, c, b, 4), MIX(b, a, c, 6), MIX(c, b, a, 8);
		MIX(a, c, b, 16), MIX(b, a, c, 19), MIX(c, b, a, 4);
	}
	a += address[3];
	FOLD(c, b, 14), FOLD(a, c, 11), FOLD(b, a, 25), FOLD(c, b, 16);
	FOLD(a, c, 4), FOLD(b, a, 14), FOLD(c, b, 24);
	return c;
}

DTL_INLINE u32 seed_of(u64 net)
{
	return DTL_KERNEL(u32, net + DTL_OFFSET(net, hash_mix));
}

DTL_INLINE u64 listener_bucket(u64 net, const u32 *address, u32 port)
{
	u64 tables = tcp_tables(net);
	u32 hash = hash_address(address, seed_of(net)) ^ port;

	hash &= DTL_KERNEL(u32, tables + DTL_OFFSET(inet_hashinfo, lhash2_mask));
	return DTL_KERNEL(u64, tables + DTL_OFFSET(inet_hashinfo, lhash2)) +
	       hash * DTL_SIZEOF(inet_listen_hashbucket) + DTL_OFFSET(inet_listen_hashbucket, nulls_head);
}

DTL_IMPORT(dtl_find_listener, struct dtl_firing *f);
DTL_FUNCTION(dtl_find_listener, struct dtl_firing *f)
{
	struct dtl_packet *p;
	u32 wildcard[4];

	if (!f)
		return 0;
	p = PACKET(f);
	map_address(wildcard, 0);
	return dtl_bound_socket(f, listener_bucket(p->net, p->wire[LOCAL].address, p->wire[LOCAL].port)) ?:
		       dtl_bound_socket(f, listener_bucket(p->net, wildcard, p->wire[LOCAL].port));
}

DTL_INLINE u64 find_udp_socket(struct dtl_firing *f)
{
	u64 net = PACKET(f)->net, table = DTL_CONST(udp_table); /* up to Linux 6.1 there is only one */
	u32 hash = PACKET(f)->wire[LOCAL].port + seed_of(net);

	if (DTL_OFFSET(netns_ipv4, udp_table) != DTL_MISSING)
		table = DTL_KERNEL(u64, net + DTL_OFFSET(net, ipv4) + DTL_OFFSET(netns_ipv4, udp_table));
	if (!table)
		return SHARED_PORT;
	hash &= DTL_KERNEL(u32, table + DTL_OFFSET(udp_table, mask));
	return dtl_bound_socket(f, DTL_KERNEL(u64, table + DTL_OFFSET(udp_table, hash)) +
					   hash * DTL_SIZEOF(udp_hslot));
}

/* Goes through the addresses of one device, and then of the others in the list, if there is one. */
struct address_search {
	u64 node, end; /* in the addresses of the device at hand */
	u64 devices, last; /* and in the list of devices */
	u64 found;
	u32 address[4];
};

DTL_INLINE void start_on_device(struct address_search *search, u64 device)
{
	if (is_ipv4(search->address)) {
		u64 inet = DTL_KERNEL(u64, device + DTL_OFFSET(net_device, ip_ptr));

		search->node = DTL_KERNEL(u64, inet + DTL_OFFSET(in_device, ifa_list));
	} else {
		search->end = DTL_KERNEL(u64, device + DTL_OFFSET(net_device, ip6_ptr)) +
			      DTL_OFFSET(inet6_dev, addr_list);
		search->node = DTL_KERNEL(u64, search->end);
	}
}

DTL_STATIC(dtl_address_step, u64 n, struct address_search *search)
{
	u64 node = search->node;
	u32 address[4];

	if (!node || node == search->end) {
		search->devices = DTL_KERNEL(u64, search->devices);
		if (!search->devices || search->devices == search->last)
			return 1;
		start_on_device(search, search->devices - DTL_OFFSET(net_device, dev_list));
		return 0;
	}
	if (is_ipv4(search->address)) {
		map_address(address, DTL_KERNEL(u32, node + DTL_OFFSET(in_ifaddr, ifa_local)));
		search->node = DTL_KERNEL(u64, node + DTL_OFFSET(in_ifaddr, ifa_next));
	} else {
		bpf_probe_read_kernel(address, 16, node - DTL_OFFSET(inet6_ifaddr, if_list) +
							   DTL_OFFSET(inet6_ifaddr, addr));
		search->node = DTL_KERNEL(u64, node);
	}
	if (!same_address(address, search->address))
		return 0;
	search->found = 1;
	return 1;
}

DTL_IMPORT(dtl_has_address, struct dtl_firing *f, u64 devices);
DTL_FUNCTION(dtl_has_address, struct dtl_firing *f, u64 devices)
{
	struct address_search search = {.devices = devices, .last = devices};

	if (!f)
		return 0;
	__builtin_memcpy(search.address, PACKET(f)->wire[LOCAL].address, 16);
	start_on_device(&search, PACKET(f)->device);
	bpf_loop(MOST_ADDRESSES, DTL_CALLBACK(dtl_address_step), &search, 0);
	return search.found;
}

/* A router would search all its devices for each packet, so that answer is kept for a moment. */
DTL_INLINE int has_local_address(struct dtl_firing *f)
{
	struct dtl_packet *p = PACKET(f);
	u64 key, now, verdict, *known;

	if (dtl_has_address(f, 0))
		return 1;
	key = stir_address(stir(0, p->net), p->wire[LOCAL].address);
	now = bpf_ktime_get_ns();
	known = bpf_map_lookup_elem(DTL_MAP(net_addresses), &key);
	if (known && now - *known < ADDRESS_VERDICT_NS)
		return *known & 1;
	verdict = (now & ~1ull) | !!dtl_has_address(f, p->net + DTL_OFFSET(net, dev_base_head));
	bpf_map_update_elem(DTL_MAP(net_addresses), &key, &verdict, BPF_ANY);
	return verdict & 1;
}

/*
 * Linux does not know a socket's process, so net_owners has the last one that was seen to use it. A
 * TCP socket's row is renewed at its first change of state; any other is told from an earlier one at
 * the same address by its inode.
 */
DTL_INLINE u64 owner_key(u64 sock, u8 protocol)
{
	u64 socket;

	if (protocol == IPPROTO_TCP)
		return sock;
	socket = DTL_KERNEL(u64, sock + DTL_OFFSET(sock, sk_socket));
	return stir(sock, DTL_KERNEL(u64, socket + DTL_OFFSET(socket_alloc, vfs_inode) +
						  DTL_OFFSET(inode, i_ino)));
}

DTL_INLINE s32 known_owner(u64 key)
{
	u64 *pid = bpf_map_lookup_elem(DTL_MAP(net_owners), &key);

	return pid ? *pid : NO_OWNER;
}

#endif
