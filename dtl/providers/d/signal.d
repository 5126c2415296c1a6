/* What the proc provider tells of signals and exits. */

inline int SIG_DFL = 0;
inline int SIG_IGN = 1;

inline int SI_USER = 0;
inline int SI_KERNEL = 128;
inline int SI_QUEUE = -1;
inline int SI_TIMER = -2;
inline int SI_TKILL = -6;

inline int FLTILL = 1;
inline int FLTPRIV = 2;
inline int FLTBPT = 3;
inline int FLTTRACE = 4;
inline int FLTACCESS = 5;
inline int FLTBOUNDS = 6;
inline int FLTIOVF = 7;
inline int FLTIZDIV = 8;
inline int FLTFPE = 9;
inline int FLTWATCH = 12;

typedef struct dtl_siginfo {
	int si_signo;
	int si_errno;
	int si_code;
	pid_t si_pid;
	uid_t si_uid;
	int si_status;
	uintptr_t si_addr;
	long si_value;
} siginfo_t;

/* The kernel keeps no record of a signal that ends the process at once. */
translator siginfo_t < struct kernel_siginfo *I > {
	si_signo = I != NULL ? I->si_signo : 0;
	si_errno = I != NULL ? I->si_errno : 0;
	si_code = I != NULL ? I->si_code : 0;
	si_pid = I != NULL ? I->_sifields._kill._pid : 0;
	si_uid = I != NULL ? I->_sifields._kill._uid : 0;
	si_status = I != NULL ? I->_sifields._sigchld._status : 0;
	si_addr = I != NULL ? (uintptr_t)I->_sifields._sigfault._addr : 0;
	si_value = I != NULL ? (long)I->_sifields._rt._sigval.sival_ptr : 0;
};
