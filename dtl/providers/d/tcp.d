/* What the tcp provider gives. */

inline int TH_FIN = 0x01;
inline int TH_SYN = 0x02;
inline int TH_RST = 0x04;
inline int TH_PUSH = 0x08;
inline int TH_PSH = 0x08;
inline int TH_ACK = 0x10;
inline int TH_URG = 0x20;
inline int TH_ECE = 0x40;
inline int TH_CWR = 0x80;
inline int TCP_MIN_HEADER_LENGTH = 20;

/* Linux's own numbers. No socket is ever idle or bound: it is closed until it listens or connects. */
inline int TCP_STATE_IDLE = 0;
inline int TCP_STATE_ESTABLISHED = 1;
inline int TCP_STATE_SYN_SENT = 2;
inline int TCP_STATE_SYN_RECEIVED = 3;
inline int TCP_STATE_FIN_WAIT_1 = 4;
inline int TCP_STATE_FIN_WAIT_2 = 5;
inline int TCP_STATE_TIME_WAIT = 6;
inline int TCP_STATE_CLOSED = 7;
inline int TCP_STATE_CLOSE_WAIT = 8;
inline int TCP_STATE_LAST_ACK = 9;
inline int TCP_STATE_LISTEN = 10;
inline int TCP_STATE_CLOSING = 11;
inline int TCP_STATE_BOUND = 13;

inline string tcp_state_string[int S] =
    S == TCP_STATE_ESTABLISHED ? "state-established" :
    S == TCP_STATE_SYN_SENT ? "state-syn-sent" :
    S == TCP_STATE_SYN_RECEIVED ? "state-syn-received" :
    S == TCP_STATE_FIN_WAIT_1 ? "state-fin-wait-1" :
    S == TCP_STATE_FIN_WAIT_2 ? "state-fin-wait-2" :
    S == TCP_STATE_TIME_WAIT ? "state-time-wait" :
    S == TCP_STATE_CLOSED ? "state-closed" :
    S == TCP_STATE_CLOSE_WAIT ? "state-close-wait" :
    S == TCP_STATE_LAST_ACK ? "state-last-ack" :
    S == TCP_STATE_LISTEN ? "state-listen" :
    S == TCP_STATE_CLOSING ? "state-closing" :
    S == TCP_STATE_IDLE ? "state-idle" :
    S == TCP_STATE_BOUND ? "state-bound" : "<unknown>";

typedef struct tcpinfo {
	uint16_t tcp_sport;
	uint16_t tcp_dport;
	uint32_t tcp_seq;
	uint32_t tcp_ack;
	uint8_t tcp_offset;
	uint8_t tcp_flags;
	uint16_t tcp_window;
	uint16_t tcp_checksum;
	uint16_t tcp_urgent;
	struct tcphdr *tcp_hdr;
} tcpinfo_t;

typedef struct tcpsinfo {
	uintptr_t tcps_addr;
	int tcps_local;
	int tcps_active;
	uint16_t tcps_lport;
	uint16_t tcps_rport;
	string tcps_laddr;
	string tcps_raddr;
	int32_t tcps_state;
	uint32_t tcps_iss;
	uint32_t tcps_irs;
	uint32_t tcps_suna;
	uint32_t tcps_snxt;
	uint32_t tcps_rack;
	uint32_t tcps_rnxt;
	uint32_t tcps_swnd;
	int32_t tcps_snd_ws;
	uint32_t tcps_rwnd;
	int32_t tcps_rcv_ws;
	uint32_t tcps_cwnd;
	uint32_t tcps_cwnd_ssthresh;
	uint32_t tcps_sack_fack;
	uint32_t tcps_rto;
	uint32_t tcps_rtt;
	uint32_t tcps_rtt_sd;
	uint32_t tcps_mss;
	int tcps_retransmit;
	/* left out: tcps_sack_snxt: what to send again is chosen by its age, not by a sequence number */
} tcpsinfo_t;

typedef struct tcplsinfo {
	int32_t tcps_state;
} tcplsinfo_t;

/* A connection has one of these three. A listener has none, as it has no sequence or window. */
inline int dtl_is_whole[struct dtl_packet *P] = P->is_full && P->state != TCP_STATE_LISTEN;
inline int dtl_is_request[struct dtl_packet *P] = !P->is_full && P->state == TCP_STATE_SYN_RECEIVED;
inline int dtl_is_waiting[struct dtl_packet *P] = !P->is_full && P->state == TCP_STATE_TIME_WAIT;
inline struct tcp_sock *dtl_tcp[struct dtl_packet *P] = (struct tcp_sock *)P->sock;
inline struct tcp_request_sock *dtl_request[struct dtl_packet *P] = (struct tcp_request_sock *)P->sock;
inline struct sock_common *dtl_common[struct dtl_packet *P] = (struct sock_common *)P->sock;

/* What the segment would advertise, at a probe that has none. A SYN's window is never scaled. */
inline uint32_t dtl_window[struct dtl_packet *P] = !P->is_full ? dtl_common[P]->skc_rcv_wnd :
    P->inbound ? dtl_tcp[P]->snd_wnd >> dtl_tcp[P]->rx_opt.snd_wscale :
    dtl_tcp[P]->rcv_wnd >> (P->flags & TH_SYN ? 0 : dtl_tcp[P]->rx_opt.rcv_wscale);

/* Only a real header has a checksum or an urgent pointer. Reading them without one is an error. */
translator tcpinfo_t < struct dtl_packet *P > {
	tcp_sport = P->wire[P->inbound].port;
	tcp_dport = P->wire[!P->inbound].port;
	tcp_seq = P->seq;
	tcp_ack = P->ack;
	tcp_offset = P->offset;
	tcp_flags = P->flags;
	tcp_window = P->transport_header ? P->window : dtl_window[P] > 65535 ? 65535 : dtl_window[P];
	tcp_checksum = ntohs(((struct tcphdr *)P->transport_header)->check);
	tcp_urgent = ntohs(((struct tcphdr *)P->transport_header)->urg_ptr);
	tcp_hdr = (struct tcphdr *)P->transport_header;
};

translator tcpinfo_t < struct tcphdr *H > {
	tcp_sport = ntohs(H->source);
	tcp_dport = ntohs(H->dest);
	tcp_seq = ntohl(H->seq);
	tcp_ack = ntohl(H->ack_seq);
	tcp_offset = 4 * H->doff;
	tcp_flags = ((uint8_t *)H)[13];
	tcp_window = ntohs(H->window);
	tcp_checksum = ntohs(H->check);
	tcp_urgent = ntohs(H->urg_ptr);
	tcp_hdr = H;
};

/* An accepted socket keeps its listener's backlog. Its count of acknowledged bytes lacks the SYN. */
inline int dtl_is_active[struct dtl_packet *P] =
    dtl_is_whole[P] && ((struct sock *)P->sock)->sk_max_ack_backlog == 0;

inline uint32_t dtl_snxt[struct dtl_packet *P] = dtl_is_whole[P] ? dtl_tcp[P]->snd_nxt :
    dtl_is_request[P] ? dtl_request[P]->snt_isn + 1 :
    dtl_is_waiting[P] ? dtl_common[P]->skc_tw_snd_nxt : 0;

inline uint32_t dtl_rnxt[struct dtl_packet *P] = dtl_is_whole[P] ? dtl_tcp[P]->rcv_nxt :
    dtl_is_request[P] ? dtl_request[P]->rcv_nxt :
    dtl_is_waiting[P] ? dtl_common[P]->skc_tw_rcv_nxt : 0;

/* Linux counts the congestion window in segments, and has a huge threshold until the first loss. */
inline uint32_t dtl_bytes_in[struct tcp_sock *T, uint64_t N] =
    N * T->mss_cache > 0x7fffffff ? 0x7fffffff : N * T->mss_cache;

inline uint32_t dtl_highest_sack[struct tcp_sock *T] = T->sacked_out == 0 ? T->snd_una :
    T->highest_sack == NULL ? T->snd_nxt : ((struct tcp_skb_cb *)&T->highest_sack->cb[0])->seq;

translator tcpsinfo_t < struct dtl_packet *P > {
	tcps_addr = P->sock;
	tcps_local = P->is_local;
	tcps_active = dtl_is_active[P];
	tcps_lport = P->ends[0].port;
	tcps_rport = P->ends[1].port;
	tcps_laddr = P->lacks_addresses ? "<unknown>" : inet_ntoa6(&P->ends[0]);
	tcps_raddr = P->lacks_addresses ? "<unknown>" : inet_ntoa6(&P->ends[1]);
	tcps_state = P->state;
	tcps_iss = dtl_is_whole[P] ? dtl_tcp[P]->snd_una - dtl_tcp[P]->bytes_acked - !dtl_is_active[P] :
	    dtl_is_request[P] ? dtl_request[P]->snt_isn : 0;
	tcps_irs = dtl_is_whole[P] && P->state != TCP_STATE_SYN_SENT ?
	    dtl_tcp[P]->rcv_nxt - dtl_tcp[P]->bytes_received - 1 :
	    dtl_is_request[P] ? dtl_request[P]->rcv_isn : 0;
	tcps_suna = dtl_is_whole[P] ? dtl_tcp[P]->snd_una : dtl_snxt[P] - dtl_is_request[P];
	tcps_snxt = dtl_snxt[P];
	tcps_rack = dtl_is_whole[P] ? dtl_tcp[P]->rcv_wup : dtl_rnxt[P];
	tcps_rnxt = dtl_rnxt[P];
	tcps_swnd = dtl_is_whole[P] ? dtl_tcp[P]->snd_wnd : 0;
	tcps_snd_ws = dtl_is_whole[P] ? dtl_tcp[P]->rx_opt.snd_wscale :
	    dtl_is_request[P] ? dtl_request[P]->req.snd_wscale : 0;
	tcps_rwnd = dtl_is_whole[P] ? dtl_tcp[P]->rcv_wnd :
	    dtl_is_request[P] ? dtl_common[P]->skc_rcv_wnd :
	    dtl_is_waiting[P] ? ((struct tcp_timewait_sock *)P->sock)->tw_rcv_wnd : 0;
	tcps_rcv_ws = dtl_is_whole[P] ? dtl_tcp[P]->rx_opt.rcv_wscale :
	    dtl_is_request[P] ? dtl_request[P]->req.rcv_wscale :
	    dtl_is_waiting[P] ? ((struct inet_timewait_sock *)P->sock)->tw_rcv_wscale : 0;
	tcps_cwnd = dtl_is_whole[P] ? dtl_bytes_in[dtl_tcp[P], dtl_tcp[P]->snd_cwnd] : 0;
	tcps_cwnd_ssthresh = dtl_is_whole[P] ? dtl_bytes_in[dtl_tcp[P], dtl_tcp[P]->snd_ssthresh] : 0;
	tcps_sack_fack = dtl_is_whole[P] ? dtl_highest_sack[dtl_tcp[P]] : 0;
	tcps_rto = dtl_is_whole[P] ? dtl_tcp[P]->inet_conn.icsk_rto * 1000ul / dtl_hz : 0;
	tcps_rtt = dtl_is_whole[P] ? dtl_tcp[P]->srtt_us / 8000 : 0;
	tcps_rtt_sd = dtl_is_whole[P] ? dtl_tcp[P]->mdev_us / 4000 : 0;
	tcps_mss = dtl_is_whole[P] ? dtl_tcp[P]->mss_cache :
	    dtl_is_request[P] ? dtl_request[P]->req.req.mss : 0;
	tcps_retransmit = P->is_retransmit;
};

translator tcplsinfo_t < int S > {
	tcps_state = S;
};
