/* What the udp provider gives. */

typedef struct udpinfo {
	uint16_t udp_sport;
	uint16_t udp_dport;
	uint16_t udp_length;
	uint16_t udp_checksum;
	struct udphdr *udp_hdr;
} udpinfo_t;

typedef struct udpsinfo {
	uintptr_t udps_addr;
	uint16_t udps_lport;
	uint16_t udps_rport;
	string udps_laddr;
	string udps_raddr;
} udpsinfo_t;

translator udpinfo_t < struct udphdr *H > {
	udp_sport = ntohs(H->source);
	udp_dport = ntohs(H->dest);
	udp_length = ntohs(H->len);
	udp_checksum = ntohs(H->check);
	udp_hdr = H;
};

translator udpsinfo_t < struct dtl_packet *P > {
	udps_addr = P->sock;
	udps_lport = P->ends[0].port;
	udps_rport = P->ends[1].port;
	udps_laddr = inet_ntoa6(&P->ends[0]);
	udps_raddr = inet_ntoa6(&P->ends[1]);
};
