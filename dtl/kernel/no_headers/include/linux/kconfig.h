/*
 * BCC insists on a folder of kernel headers, and this stands in for one. Defining the include
 * guards of BCC's built-in headers keeps them out, as they need the real thing.
 */
#define __BPF_HELPERS_H
#define __LINUX_BPF_H__
#define _UAPI__LINUX_BPF_H__
#define BCC_SEC(name) __attribute__((section(name), used))
