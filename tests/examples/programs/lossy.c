/* One write is lost until TCP has sent it twice more. It prints the socket's count of retransmits. */
#include <linux/filter.h>
#include <net/if.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <unistd.h>

static int client, accepted;

static struct tcp_info state(void)
{
    struct tcp_info info;
    socklen_t size = sizeof(info);

    usleep(1000);
    getsockopt(client, IPPROTO_TCP, TCP_INFO, &info, &size);
    return info;
}

static void lucky(void)
{
    write(client, "arrives", 7);
}

static void unlucky(void)
{
    write(client, "is lost", 7);
}

int main(void)
{
    struct sockaddr_in address = {AF_INET, htons(7000), {htonl(INADDR_LOOPBACK)}};
    struct ifreq loopback = {.ifr_name = "lo", .ifr_flags = IFF_UP};
    struct sock_fprog drop_all = {1, &(struct sock_filter)BPF_STMT(BPF_RET, 0)};
    int server = socket(AF_INET, SOCK_STREAM, 0), unused = 0;

    client = socket(AF_INET, SOCK_STREAM, 0);
    ioctl(server, SIOCSIFFLAGS, &loopback);
    if (bind(server, (void *)&address, sizeof(address)) || listen(server, 1) ||
        connect(client, (void *)&address, sizeof(address)))
        return perror("connecting"), 1;
    accepted = accept(server, NULL, NULL);
    lucky();
    while (state().tcpi_unacked)
        ;
    setsockopt(accepted, SOL_SOCKET, SO_ATTACH_FILTER, &drop_all, sizeof(drop_all));
    unlucky();
    while (state().tcpi_total_retrans < 2)
        ;
    setsockopt(accepted, SOL_SOCKET, SO_DETACH_FILTER, &unused, sizeof(unused));
    while (state().tcpi_unacked)
        ;
    lucky();
    fprintf(stderr, "%u\n", state().tcpi_total_retrans);
    return 0;
}
