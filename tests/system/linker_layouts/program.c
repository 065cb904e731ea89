/* Prints what the linker loaded at start-up, and then what dlopen adds: program NAME now|lazy */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <link.h>
#include <stdio.h>
#include <string.h>

static int print(struct dl_phdr_info *object, size_t size, void *label)
{
    const char *name = object->dlpi_name;
    (void)size;
    if (strstr(name, ".so") && !strstr(name, "linux-vdso") && !strstr(name, "linux-gate"))
        printf("%s %s\n", (char *)label, name);
    return 0;
}

int main(int count, char **words)
{
    if (count != 3)
        return 2;
    dl_iterate_phdr(print, "started");
    fflush(stdout);
    if (!dlopen(words[1], strcmp(words[2], "lazy") ? RTLD_NOW : RTLD_LAZY)) {
        fprintf(stderr, "%s\n", dlerror());
        return 1;
    }
    dl_iterate_phdr(print, "opened");
    return 0;
}
