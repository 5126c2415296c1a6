/* Every network probe with every member, a line for each firing. */

#pragma D option strsize=64

BEGIN { printf("\n"); }

tcp:::send, tcp:::receive, tcp:::connect-*, tcp:::accept-*, tcp:::retransmit
{
	printf("probe=tcp:%s version=%d length=%d from=%s to=%s sport=%d dport=%d seq=%u ack=%u ",
	    probename, args[2]->ip_ver, args[2]->ip_plength, args[2]->ip_saddr, args[2]->ip_daddr,
	    args[4]->tcp_sport, args[4]->tcp_dport, args[4]->tcp_seq, args[4]->tcp_ack);
	printf("offset=%d flags=%d cid=%u owner=%d state=%s lport=%d rport=%d laddr=%s raddr=%s ",
	    args[4]->tcp_offset, args[4]->tcp_flags, args[1]->cs_cid, args[1]->cs_pid,
	    tcp_state_string[args[3]->tcps_state], args[3]->tcps_lport, args[3]->tcps_rport,
	    args[3]->tcps_laddr, args[3]->tcps_raddr);
	printf("local=%d active=%d iss=%u irs=%u suna=%u snxt=%u rack=%u rnxt=%u again=%d ",
	    args[3]->tcps_local, args[3]->tcps_active, args[3]->tcps_iss, args[3]->tcps_irs,
	    args[3]->tcps_suna, args[3]->tcps_snxt, args[3]->tcps_rack, args[3]->tcps_rnxt,
	    args[3]->tcps_retransmit);
	printf("swnd=%d rwnd=%d scales=%d cwnd=%d ssthresh=%d fack=%u rto=%d rtt=%d sd=%d mss=%d ",
	    args[3]->tcps_swnd, args[3]->tcps_rwnd, args[3]->tcps_snd_ws | args[3]->tcps_rcv_ws << 4,
	    args[3]->tcps_cwnd, args[3]->tcps_cwnd_ssthresh, args[3]->tcps_sack_fack,
	    args[3]->tcps_rto, args[3]->tcps_rtt, args[3]->tcps_rtt_sd, args[3]->tcps_mss);
	printf("window=%d checksum=%d urgent=%d", args[4]->tcp_window,
	    args[4]->tcp_hdr ? args[4]->tcp_checksum : -1, args[4]->tcp_hdr ? args[4]->tcp_urgent : -1);
}

tcp:::state-change
{
	printf("probe=tcp:state-change cid=%u old=%s state=%s lport=%d rport=%d", args[1]->cs_addr,
	    tcp_state_string[args[5]->tcps_state], tcp_state_string[args[3]->tcps_state],
	    args[3]->tcps_lport, args[3]->tcps_rport);
}

udp:::
{
	printf("probe=udp:%s length=%d from=%s to=%s sport=%d dport=%d size=%d checksum=%d ",
	    probename, args[2]->ip_plength, args[2]->ip_saddr, args[2]->ip_daddr, args[4]->udp_sport,
	    args[4]->udp_dport, args[4]->udp_length, args[4]->udp_checksum);
	printf("cid=%u owner=%d lport=%d rport=%d laddr=%s raddr=%s", args[3]->udps_addr,
	    args[1]->cs_pid, args[3]->udps_lport, args[3]->udps_rport, args[3]->udps_laddr,
	    args[3]->udps_raddr);
}

ip:::
{
	printf("probe=ip:%s version=%d length=%d from=%s to=%s device=%s local=%d namespace=%u ",
	    probename, args[2]->ip_ver, args[2]->ip_plength, args[2]->ip_saddr, args[2]->ip_daddr,
	    args[3]->if_name, args[3]->if_local, args[3]->if_ipstack);
	printf("v4=%d,%d,%d,%d,%d,%d,%d,%d,%d,%d,%s,%s name4=%s ", args[4]->ipv4_ver, args[4]->ipv4_ihl,
	    args[4]->ipv4_tos, args[4]->ipv4_length, args[4]->ipv4_ident, args[4]->ipv4_flags,
	    args[4]->ipv4_offset, args[4]->ipv4_ttl, args[4]->ipv4_protocol, args[4]->ipv4_checksum,
	    args[4]->ipv4_saddr, args[4]->ipv4_daddr, args[4]->ipv4_protostr);
	printf("v6=%d,%d,%d,%d,%d,%d,%s,%s name6=%s", args[5]->ipv6_ver, args[5]->ipv6_tclass,
	    args[5]->ipv6_flow, args[5]->ipv6_plen, args[5]->ipv6_nexthdr, args[5]->ipv6_hlim,
	    args[5]->ipv6_saddr, args[5]->ipv6_daddr, args[5]->ipv6_nextstr);
}
