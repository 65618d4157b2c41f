// Preloaded into a broker, it makes a local disk answer as a cloud volume does: 2 ms more for each
// sync, and 5 ms more for each read that misses the page cache.

#define _GNU_SOURCE
#include <fcntl.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

enum { SYNC_MICROS = 2000, READ_MICROS = 5000 };

int fdatasync(int file) {
    usleep(SYNC_MICROS);
    return (int)syscall(SYS_fdatasync, file);
}

int fsync(int file) {
    usleep(SYNC_MICROS);
    return (int)syscall(SYS_fsync, file);
}

ssize_t pread64(int file, void *buffer, size_t length, off64_t at) {
    // The kernel's own reading ahead would fetch from the fast disk, and at no delay.
    posix_fadvise(file, 0, 0, POSIX_FADV_RANDOM);
    struct iovec into = {buffer, length};
    if (preadv2(file, &into, 1, at, RWF_NOWAIT) == (ssize_t)length) {
        return (ssize_t)length;
    }
    usleep(READ_MICROS);
    return syscall(SYS_pread64, file, buffer, length, at);
}
