/* Mounts a FUSE file system on each argument, takes every request and answers none, as sshfs does
 * when its server is gone. A process that asks it cannot be killed. It goes into the background, and
 * prints its pid. */
#include <fcntl.h>
#include <linux/fuse.h>
#include <poll.h>
#include <stdio.h>
#include <sys/mount.h>
#include <unistd.h>

static char request[FUSE_MIN_READ_BUFFER];

static int start(const char *point) {
    char options[64];
    int device = open("/dev/fuse", O_RDWR);
    snprintf(options, sizeof options, "fd=%d,rootmode=40000,user_id=0,group_id=0", device);
    if (mount("dead", point, "fuse.sshfs", 0, options) || read(device, request, sizeof request) < 0) return -1;
    struct { struct fuse_out_header header; struct fuse_init_out init; } reply = {
        { sizeof reply, 0, ((struct fuse_in_header *)request)->unique },
        { .major = FUSE_KERNEL_VERSION, .minor = FUSE_KERNEL_MINOR_VERSION, .max_write = 4096 },
    };
    return write(device, &reply, sizeof reply) < 0 ? -1 : device;
}

int main(int count, char **arguments) {
    struct pollfd devices[--count];
    for (int i = 0; i < count; i++) {
        devices[i] = (struct pollfd){ start(arguments[i + 1]), POLLIN, 0 };
        if (devices[i].fd < 0) return perror(arguments[i + 1]), 1;
    }
    pid_t server = fork();
    if (server) return printf("%d\n", server) < 0;
    close(1), close(2);
    /* Its end frees whoever waits, so a test that would hang fails instead. */
    alarm(120);
    while (poll(devices, count, -1) > 0)
        for (int i = 0; i < count; i++)
            if (devices[i].revents && read(devices[i].fd, request, sizeof request) < 0) return 1;
}
