"""The D library, against what a process knows of itself."""

import pytest

TARGET = r"""
#define _GNU_SOURCE
#include <fcntl.h>
#include <stdio.h>
#include <sys/socket.h>
#include <unistd.h>

static void show(int fd)
{
    char link[64], path[4096] = "";

    sprintf(link, "/proc/self/fd/%d", fd);
    readlink(link, path, sizeof(path));
    fprintf(stderr, "path %s\n", path);
    fsync(fd);
}

int main(int argc, char **argv, char **environment)
{
    int ends[2], file = open("/proc/sys/kernel/ostype", O_RDONLY | O_NONBLOCK);

    pipe(ends);
    show(ends[0]);
    show(socket(AF_UNIX, SOCK_STREAM, 0));
    show(file);
    lseek(file, 3, SEEK_SET);
    setsid();
    setresgid(11, 12, 12);
    setresuid(21, 22, 22);
    fprintf(stderr, "file /proc/sys/kernel 3 proc 1 <none> <none>\n");
    fprintf(stderr, "process %d 21 22 11 12 %d %p %p\n", getsid(0), argc, argv, environment);
    return fdatasync(file), 0;
}
"""

SCRIPT = r"""
syscall::fsync:entry /pid == $target/ { printf("path %s\n", fds[arg0].fi_pathname); }
syscall::fdatasync:entry /pid == $target/
{
    printf("file %s %d %s %d %s %s\n", fds[arg0].fi_dirname, fds[arg0].fi_offset, fds[arg0].fi_fs,
        (fds[arg0].fi_oflags & O_NONBLOCK) != 0, fds[-1].fi_name, fds[60].fi_pathname);
    printf("process %d %d %d %d %d %d %#x %#x\n", curpsinfo->pr_sid, curpsinfo->pr_uid,
        curpsinfo->pr_euid, curpsinfo->pr_gid, curpsinfo->pr_egid, curpsinfo->pr_argc,
        curpsinfo->pr_argv, curpsinfo->pr_envp);
}
"""


@pytest.mark.kernel
def test_files_and_identity(trace, build):
    result = trace(SCRIPT, f"{build(TARGET)} one two")
    assert len(result.lines) == 5
    assert result.lines == result.err.splitlines()
