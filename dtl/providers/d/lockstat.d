/* How the lockstat provider says which way a read-write lock was wanted. */

inline int RW_WRITER = 0;
inline int RW_READER = 1;
