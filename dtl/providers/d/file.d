/* The running process's open files. */

typedef struct fileinfo {
	string fi_name;
	string fi_dirname;
	string fi_pathname;
	off_t fi_offset;
	string fi_fs;
	string fi_mount;
	int fi_oflags;
	string fi_proto;
	string fi_laddr;
	string fi_raddr;
} fileinfo_t;

/* Pipes and sockets are known by their file systems' magic numbers, and named as /proc does. */
inline string dtl_kind_of[unsigned long magic] =
    magic == 0x50495045 ? "pipe:[" : magic == 0x534f434b ? "socket:[" : "";

inline string dtl_path_of[struct file *F] =
    F == NULL ? "<none>" :
    dtl_kind_of[F->f_inode->i_sb->s_magic] == "" ? d_path(&F->f_path) :
    strjoin(dtl_kind_of[F->f_inode->i_sb->s_magic], strjoin(lltostr(F->f_inode->i_ino), "]"));

inline struct sock *dtl_sock_of[struct file *F] =
    F != NULL && F->f_inode->i_sb->s_magic == 0x534f434b && F->private_data != NULL ?
    ((struct socket *)F->private_data)->sk : (struct sock *)NULL;

inline int dtl_family_of[struct sock *S] = S == NULL ? 0 : S->__sk_common.skc_family;

/* The first family is AF_UNIX, and the third type SOCK_RAW. */
inline string dtl_proto_of[struct sock *S] =
    dtl_family_of[S] == 1 ? "unix" :
    dtl_family_of[S] != AF_INET && dtl_family_of[S] != AF_INET6 ? "" :
    S->sk_type == 3 ? "raw" : S->sk_protocol == 6 ? "tcp" : S->sk_protocol == 17 ? "udp" :
    S->sk_protocol == 132 ? "sctp" : S->sk_protocol == 262 ? "mptcp" : "ip";

/* An abstract name starts with a zero, and only the address's length tells where it ends. */
inline string dtl_unix_name[struct unix_address *A] =
    A == NULL ? "" :
    A->name[0].sun_path[0] != 0 ? stringof(&A->name[0].sun_path[0]) :
    strjoin("@", substr(stringof(&A->name[0].sun_path[1]), 0, A->len - 3));

inline string dtl_unix_end[struct sock *S] =
    dtl_unix_name[S == NULL ? (struct unix_address *)NULL : ((struct unix_sock *)S)->addr];

inline string dtl_inet_end[int family, void *address, int port] =
    port == 0 ? "" :
    strjoin(strjoin(family == AF_INET6 ? "[" : "", inet_ntop(family, address)),
    strjoin(family == AF_INET6 ? "]:" : ":", lltostr(port)));

/* The address of a socket's own end, or of the far one; "" where it has none. */
inline string dtl_end_of[struct sock *S, int far] =
    dtl_family_of[S] == 1 ? dtl_unix_end[far ? ((struct unix_sock *)S)->peer : S] :
    dtl_family_of[S] != AF_INET && dtl_family_of[S] != AF_INET6 ? "" :
    dtl_inet_end[S->__sk_common.skc_family,
    S->__sk_common.skc_family == AF_INET ?
    (far ? (void *)&S->__sk_common.skc_daddr : (void *)&S->__sk_common.skc_rcv_saddr) :
    (far ? (void *)&S->__sk_common.skc_v6_daddr : (void *)&S->__sk_common.skc_v6_rcv_saddr),
    far ? ntohs(S->__sk_common.skc_dport) : S->__sk_common.skc_num];

inline string dtl_with_ends[string name, struct sock *S, string near, string far] =
    near == "" && far == "" ? name :
    strjoin(strjoin(strjoin(name, " "), strjoin(dtl_proto_of[S], " ")),
    far == "" ? near : strjoin(near, strjoin("->", far)));

inline string dtl_with_socket[string name, struct sock *S] =
    S == NULL ? name : dtl_with_ends[name, S, dtl_end_of[S, 0], dtl_end_of[S, 1]];

/* A mount with the flag MNT_INTERNAL, as that of pipes, is nowhere. */
translator fileinfo_t < struct file *F > {
	fi_name = dtl_with_socket[basename(dtl_path_of[F]), dtl_sock_of[F]];
	fi_dirname = F == NULL ? "<none>" : dirname(dtl_path_of[F]);
	fi_pathname = dtl_with_socket[dtl_path_of[F], dtl_sock_of[F]];
	fi_mount = F == NULL || (F->f_path.mnt->mnt_flags & 0x4000) ? "<none>" : d_mount(&F->f_path);
	fi_proto = dtl_proto_of[dtl_sock_of[F]];
	fi_laddr = dtl_end_of[dtl_sock_of[F], 0];
	fi_raddr = dtl_end_of[dtl_sock_of[F], 1];
	fi_offset = F == NULL ? 0 : F->f_pos;
	fi_fs = F == NULL ? "<none>" : stringof(F->f_inode->i_sb->s_type->name);
	fi_oflags = F == NULL ? 0 : F->f_flags;
};

inline fileinfo_t fds[int fd] = xlate < fileinfo_t > (
    curthread->files != NULL && fd >= 0 && fd < curthread->files->fdt->max_fds ?
    curthread->files->fdt->fd[fd] : (struct file *)NULL);

inline string cwd = d_path(&curthread->fs->pwd);
inline string root = d_path(&curthread->fs->root);
