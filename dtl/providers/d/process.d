/* Processes, threads and CPUs, under the names that DTrace gives their properties. */

inline char SSLEEP = 1;
inline char SRUN = 2;
inline char SZOMB = 3;
inline char SSTOP = 4;
inline char SIDL = 5;
inline char SONPROC = 6;
inline char SWAIT = 7;

inline char PR_MODEL_ILP32 = 1;
inline char PR_MODEL_LP64 = 2;

typedef int lwpid_t;
typedef int pri_t;
typedef enum { B_FALSE, B_TRUE } boolean_t;
typedef int psetid_t, chipid_t, lgrp_id_t, taskid_t, projid_t, poolid_t, zoneid_t;

typedef struct timestruc {
	time_t tv_sec;
	long tv_nsec;
} timestruc_t;

typedef struct lwpsinfo {
	int pr_flag;
	lwpid_t pr_lwpid;
	uintptr_t pr_addr;
	uintptr_t pr_wchan;
	char pr_stype;
	char pr_state;
	char pr_sname;
	char pr_nice;
	int pr_pri;
	string pr_clname;
	string pr_name;
	processorid_t pr_onpro;
	processorid_t pr_bindpro;
} lwpsinfo_t;

typedef struct psinfo {
	int pr_flag;
	int pr_nlwp;
	pid_t pr_pid;
	pid_t pr_ppid;
	pid_t pr_pgid;
	pid_t pr_sid;
	uid_t pr_uid;
	uid_t pr_euid;
	gid_t pr_gid;
	gid_t pr_egid;
	uintptr_t pr_addr;
	size_t pr_size;
	dev_t pr_ttydev;
	timestruc_t pr_start;
	string pr_fname;
	string pr_psargs;
	int pr_argc;
	uintptr_t pr_argv;
	uintptr_t pr_envp;
	char pr_dmodel;
	id_t pr_taskid;
	id_t pr_projid;
	id_t pr_zoneid;
} psinfo_t;

typedef struct cpuinfo {
	processorid_t cpu_id;
	id_t cpu_pset;
	id_t cpu_chip;
	id_t cpu_lgrp;
} cpuinfo_t;

/* A task outside dtl's pid namespace is shown with no name. The idle task has no pid anywhere. */
inline string dtl_name_of[struct task_struct *T] =
    pidof(T) != 0 || T->tgid == 0 ? stringof(T->comm) : "";

/* The bits of __state: 1 and 2 are the two kinds of sleep, 4 and 8 the two kinds of stop. */
inline char dtl_state_of[struct task_struct *T] =
    T->exit_state != 0 ? SZOMB :
    (T->__state & 12) != 0 ? SSTOP :
    (T->__state & 3) != 0 ? SSLEEP :
    T->on_cpu != 0 ? SONPROC : SRUN;

/* Only the running process's memory can be read. Its child has a copy, until that calls exec. */
inline int dtl_shares_arguments[struct task_struct *T] =
    T->tgid == curthread->tgid ||
    (T->real_parent->tgid == curthread->tgid && T->self_exec_id == curthread->self_exec_id);

inline int dtl_argc_of[struct task_struct *T] =
    T->mm != NULL && dtl_shares_arguments[T] ? *(int *)copyin(T->mm->start_stack, sizeof (int)) : 0;

translator timestruc_t < uint64_t N > {
	tv_sec = N / 1000000000;
	tv_nsec = N % 1000000000;
};

translator lwpsinfo_t < struct task_struct *T > {
	pr_flag = T->flags;
	pr_lwpid = tidof(T);
	pr_addr = (uintptr_t)T;
	pr_wchan = 0;
	pr_stype = 0;
	pr_state = dtl_state_of[T];
	pr_sname = T->exit_state != 0 ? 'Z' : (T->__state & 12) != 0 ? 'T' :
	    (T->__state & 2) != 0 ? 'D' : (T->__state & 1) != 0 ? 'S' : 'R';
	pr_nice = T->static_prio - 120;
	pr_pri = T->prio;
	pr_clname = T->policy == 0 ? "TS" : T->policy == 1 ? "FF" : T->policy == 2 ? "RR" :
	    T->policy == 3 ? "B" : T->policy == 5 ? "IDL" : T->policy == 6 ? "DLN" : "EXT";
	pr_name = dtl_name_of[T];
	pr_onpro = T->thread_info.cpu;
	pr_bindpro = T->nr_cpus_allowed == 1 ? (int)T->thread_info.cpu : -1;
};

/* The third and fourth of a process's pids are those of its group and its session. */
translator psinfo_t < struct task_struct *T > {
	pr_flag = T->group_leader->flags;
	pr_nlwp = T->signal->nr_threads;
	pr_pid = pidof(T);
	pr_ppid = pidof(T->real_parent);
	pr_pgid = pidnumber(T->signal->pids[2]);
	pr_sid = pidnumber(T->signal->pids[3]);
	pr_uid = T->real_cred->uid.val;
	pr_euid = T->real_cred->euid.val;
	pr_gid = T->real_cred->gid.val;
	pr_egid = T->real_cred->egid.val;
	pr_addr = (uintptr_t)T->group_leader;
	pr_size = T->mm != NULL ? T->mm->total_vm * (PAGESIZE / 1024) : 0;
	pr_ttydev = T->signal->tty == NULL ? (dev_t)-1 :
	    (dev_t)(T->signal->tty->driver->major << 20 |
	    T->signal->tty->driver->minor_start + T->signal->tty->index);
	pr_start = xlate < timestruc_t > (
	    (uint64_t)(T->group_leader->start_time + walltimestamp - timestamp));
	pr_fname = dtl_name_of[T->group_leader];
	pr_psargs = dtl_shares_arguments[T] ? psargsof(curthread) : dtl_name_of[T->group_leader];
	pr_argc = dtl_argc_of[T];
	pr_argv = T->mm != NULL ? T->mm->start_stack + 8 : 0;
	pr_envp = dtl_argc_of[T] != 0 ? T->mm->start_stack + 8 * (dtl_argc_of[T] + 2) : 0;
	pr_dmodel = T->mm != NULL && T->mm->start_stack >> 32 == 0 ? PR_MODEL_ILP32 : PR_MODEL_LP64;
	pr_taskid = 0;
	pr_projid = 0;
	pr_zoneid = 0;
};

translator cpuinfo_t < struct task_struct *T > {
	cpu_id = T->thread_info.cpu;
	cpu_pset = 0;
	cpu_chip = 0;
	cpu_lgrp = 0;
};

translator cpuinfo_t < int N > {
	cpu_id = N;
	cpu_pset = 0;
	cpu_chip = 0;
	cpu_lgrp = 0;
};

inline psinfo_t *curpsinfo = xlate < psinfo_t * > (curthread);
inline lwpsinfo_t *curlwpsinfo = xlate < lwpsinfo_t * > (curthread);
inline cpuinfo_t *curcpu = xlate < cpuinfo_t * > (curthread);
inline psetid_t pset = 0;
inline chipid_t chip = 0;
inline lgrp_id_t lgrp = 0;
inline string zonename = "global";
