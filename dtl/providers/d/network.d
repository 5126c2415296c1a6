/* What inet_ntoa6() takes. */

typedef struct in6_addr in6_addr_t;
