/* The running process's open files. */

typedef struct fileinfo {
	string fi_name;
	string fi_dirname;
	string fi_pathname;
	off_t fi_offset;
	string fi_fs;
	string fi_mount;
	int fi_oflags;
} fileinfo_t;

/* Pipes and sockets are known by their file systems' magic numbers, and named as /proc does. */
inline string dtl_kind_of[unsigned long magic] =
    magic == 0x50495045 ? "pipe:[" : magic == 0x534f434b ? "socket:[" : "";

inline string dtl_path_of[struct file *F] =
    F == NULL ? "<none>" :
    dtl_kind_of[F->f_inode->i_sb->s_magic] == "" ? d_path(&F->f_path) :
    strjoin(dtl_kind_of[F->f_inode->i_sb->s_magic], strjoin(lltostr(F->f_inode->i_ino), "]"));

translator fileinfo_t < struct file *F > {
	fi_name = basename(dtl_path_of[F]);
	fi_dirname = F == NULL ? "<none>" : dirname(dtl_path_of[F]);
	fi_pathname = dtl_path_of[F];
	fi_offset = F == NULL ? 0 : F->f_pos;
	fi_fs = F == NULL ? "<none>" : stringof(F->f_inode->i_sb->s_type->name);
	fi_oflags = F == NULL ? 0 : F->f_flags;
};

inline fileinfo_t fds[int fd] = xlate < fileinfo_t > (
    curthread->files != NULL && fd >= 0 && fd < curthread->files->fdt->max_fds ?
    curthread->files->fdt->fd[fd] : (struct file *)NULL);

inline string cwd = d_path(&curthread->fs->pwd);
inline string root = d_path(&curthread->fs->root);
