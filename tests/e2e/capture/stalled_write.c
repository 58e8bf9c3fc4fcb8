/* Writes "new" at the start of a file. The write waits for its buffer until standard input ends. */

#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#define BYTES 65536

static const char text[BYTES] __attribute__((aligned(BYTES))) = "new";
static char *buffer;
static int faults;

static void *supply_buffer(void *unused)
{
    struct uffd_msg fault;
    struct uffdio_copy copy = {.dst = (unsigned long) buffer, .src = (unsigned long) text, .len = BYTES};

    if (read(faults, &fault, sizeof fault) < 0 || puts("stalled") < 0 || fflush(stdout) != 0)
        _exit(1);
    while (getchar() != EOF)
        continue;
    if (ioctl(faults, UFFDIO_COPY, &copy) != 0)
        _exit(1);
    return unused;
}

int main(int count, char **arguments)
{
    struct uffdio_api api = {.api = UFFD_API};
    struct uffdio_register missing = {.range.len = BYTES, .mode = UFFDIO_REGISTER_MODE_MISSING};
    pthread_t supplier;

    faults = (int) syscall(SYS_userfaultfd, 0);
    buffer = mmap(NULL, BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    missing.range.start = (unsigned long) buffer;
    if (count != 2 || faults < 0 || ioctl(faults, UFFDIO_API, &api) != 0 || ioctl(faults, UFFDIO_REGISTER, &missing) != 0
        || pthread_create(&supplier, NULL, supply_buffer, NULL) != 0 || write(open(arguments[1], O_WRONLY), buffer, 3) != 3)
    {
        perror("cannot stall a write");
        return 1;
    }
    return 0;
}
