/* What the ip provider gives, and the arguments that tcp and udp share with it. */

typedef uint32_t ipaddr_t;
typedef uint64_t netstackid_t;

inline int IPH_DF = 0x4000;
inline int IPH_MF = 0x2000;

typedef struct pktinfo {
	uintptr_t pkt_addr;
} pktinfo_t;

typedef struct csinfo {
	uintptr_t cs_addr;
	uint64_t cs_cid;
	pid_t cs_pid;
	/* left out: cs_zoneid: there are no zones; if_ipstack tells network namespaces apart */
} csinfo_t;

typedef struct ipinfo {
	uint8_t ip_ver;
	uint32_t ip_plength;
	string ip_saddr;
	string ip_daddr;
} ipinfo_t;

typedef struct ifinfo {
	string if_name;
	int8_t if_local;
	netstackid_t if_ipstack;
	uintptr_t if_addr;
} ifinfo_t;

typedef struct ipv4info {
	uint8_t ipv4_ver;
	uint8_t ipv4_ihl;
	uint8_t ipv4_tos;
	uint16_t ipv4_length;
	uint16_t ipv4_ident;
	uint8_t ipv4_flags;
	uint16_t ipv4_offset;
	uint8_t ipv4_ttl;
	uint8_t ipv4_protocol;
	string ipv4_protostr;
	uint16_t ipv4_checksum;
	ipaddr_t ipv4_src;
	ipaddr_t ipv4_dst;
	string ipv4_saddr;
	string ipv4_daddr;
	struct iphdr *ipv4_hdr;
} ipv4info_t;

typedef struct ipv6info {
	uint8_t ipv6_ver;
	uint8_t ipv6_tclass;
	uint32_t ipv6_flow;
	uint16_t ipv6_plen;
	uint8_t ipv6_nexthdr;
	string ipv6_nextstr;
	uint8_t ipv6_hlim;
	struct in6_addr *ipv6_src;
	struct in6_addr *ipv6_dst;
	string ipv6_saddr;
	string ipv6_daddr;
	struct ipv6hdr *ipv6_hdr;
} ipv6info_t;

inline string dtl_protocol_name[int N] =
    N == IPPROTO_TCP ? "TCP" : N == IPPROTO_UDP ? "UDP" : N == IPPROTO_IP ? "IP" :
    N == IPPROTO_ICMP ? "ICMP" : N == IPPROTO_IGMP ? "IGMP" : N == IPPROTO_EGP ? "EGP" :
    N == IPPROTO_IPV6 ? "IPv6" : N == IPPROTO_ROUTING ? "ROUTE" : N == IPPROTO_ESP ? "ESP" :
    N == IPPROTO_AH ? "AH" : N == IPPROTO_ICMPV6 ? "ICMPv6" : N == IPPROTO_OSPF ? "OSPF" :
    N == IPPROTO_SCTP ? "SCTP" : N == IPPROTO_RAW ? "RAW" : lltostr(N);

translator pktinfo_t < struct sk_buff *B > {
	pkt_addr = (uintptr_t)B;
};

translator csinfo_t < struct dtl_packet *P > {
	cs_addr = P->sock;
	cs_cid = P->sock;
	cs_pid = P->owner;
};

translator ipinfo_t < struct dtl_packet *P > {
	ip_ver = P->version;
	ip_plength = P->length;
	ip_saddr = inet_ntoa6(&P->wire[P->inbound]);
	ip_daddr = inet_ntoa6(&P->wire[!P->inbound]);
};

translator ipinfo_t < struct iphdr *H > {
	ip_ver = H->version;
	ip_plength = ntohs(H->tot_len) - 4 * H->ihl;
	ip_saddr = inet_ntoa(&H->saddr);
	ip_daddr = inet_ntoa(&H->daddr);
};

translator ipinfo_t < struct ipv6hdr *H > {
	ip_ver = H->version;
	ip_plength = ntohs(H->payload_len);
	ip_saddr = inet_ntoa6(&H->saddr);
	ip_daddr = inet_ntoa6(&H->daddr);
};

/* 8 is IFF_LOOPBACK. */
translator ifinfo_t < struct net_device *D > {
	if_name = stringof(D->name);
	if_local = (D->flags & 8) != 0;
	if_ipstack = D->nd_net.net->ns.inum;
	if_addr = (uintptr_t)D;
};

/* The header of the other version of IP is NULL, and DTrace defines what its members are then. */
translator ipv4info_t < struct iphdr *H > {
	ipv4_ver = H ? H->version : 0;
	ipv4_ihl = H ? 4 * H->ihl : 0;
	ipv4_tos = H ? H->tos : 0;
	ipv4_length = H ? ntohs(H->tot_len) : 0;
	ipv4_ident = H ? ntohs(H->id) : 0;
	ipv4_flags = H ? ntohs(H->frag_off) >> 12 & 0xe : 0;
	ipv4_offset = H ? ntohs(H->frag_off) & 0x1fff : 0;
	ipv4_ttl = H ? H->ttl : 0;
	ipv4_protocol = H ? H->protocol : 0;
	ipv4_protostr = H ? dtl_protocol_name[H->protocol] : "<null>";
	ipv4_checksum = H ? ntohs(H->check) : 0;
	ipv4_src = H ? H->saddr : 0;
	ipv4_dst = H ? H->daddr : 0;
	ipv4_saddr = H ? inet_ntoa(&H->saddr) : "<null>";
	ipv4_daddr = H ? inet_ntoa(&H->daddr) : "<null>";
	ipv4_hdr = H;
};

translator ipv6info_t < struct ipv6hdr *H > {
	ipv6_ver = H ? H->version : 0;
	ipv6_tclass = H ? ntohl(*(uint32_t *)H) >> 20 & 0xff : 0;
	ipv6_flow = H ? ntohl(*(uint32_t *)H) & 0xfffff : 0;
	ipv6_plen = H ? ntohs(H->payload_len) : 0;
	ipv6_nexthdr = H ? H->nexthdr : 0;
	ipv6_nextstr = H ? dtl_protocol_name[H->nexthdr] : "<null>";
	ipv6_hlim = H ? H->hop_limit : 0;
	ipv6_src = H ? &H->saddr : NULL;
	ipv6_dst = H ? &H->daddr : NULL;
	ipv6_saddr = H ? inet_ntoa6(&H->saddr) : "<null>";
	ipv6_daddr = H ? inet_ntoa6(&H->daddr) : "<null>";
	ipv6_hdr = H;
};
