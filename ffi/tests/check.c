#include "check.h"

#include <ftw.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { MAX_TESTS = 256, MAX_SECONDS_PER_TEST = 600 };

static struct {
    const char *name;
    void (*run)(void);
} tests[MAX_TESTS];
static int test_count;
static const char *running;
static char root[512];
void (*on_failure)(void);

void add_test(const char *name, void (*run)(void)) {
    if (test_count == MAX_TESTS) abort();
    tests[test_count].name = name;
    tests[test_count++].run = run;
}

void fail_test(const char *file, int line, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    fprintf(stderr, "%s:%d: %s failed: ", file, line, running);
    vfprintf(stderr, format, arguments);
    fprintf(stderr, "\n(last error: %s)\n", tripword_last_error());
    va_end(arguments);
    if (on_failure) on_failure();
    _exit(1);
}

bool contains(const char *text, const char *part) { return strstr(text, part) != NULL; }

const char *temporary_directory(void) {
    static char paths[MAX_TESTS][600];
    static int made;
    char *path = paths[made];
    snprintf(path, sizeof paths[0], "%s/XXXXXX", root);
    CHECK(++made < MAX_TESTS && mkdtemp(path));
    return path;
}

const char *write_file(const char *directory, const char *name, const char *text) {
    static char path[700];
    snprintf(path, sizeof path, "%s/%s", directory, name);
    FILE *file = fopen(path, "wb");
    CHECK(file && fputs(text, file) >= 0 && fclose(file) == 0);
    return path;
}

bool nap(int *naps) {
    usleep(1000);
    return ++*naps < 120000;
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *walk) {
    (void)status, (void)kind, (void)walk;
    return remove(path);
}

void remove_tree(const char *path) { nftw(path, remove_entry, 16, FTW_DEPTH | FTW_PHYS); }

static bool is_chosen(const char *name, char **filters) {
    for (; *filters; filters++) {
        bool left_out = **filters == '-';
        if (contains(name, *filters + left_out) == left_out) return false;
    }
    return true;
}

int main(int argc, char **argv) {
    (void)argc;
    const char *temporary = getenv("TMPDIR");
    snprintf(root, sizeof root, "%s/tripword-XXXXXX", temporary ? temporary : "/tmp");
    CHECK(mkdtemp(root));
    int passed = 0;
    for (int i = 0; i < test_count; i++) {
        if (!is_chosen(tests[i].name, argv + 1)) continue;
        running = tests[i].name;
        OK(tripword_set_log(TRIPWORD_LOG_OFF, NULL, NULL, NULL));
        alarm(MAX_SECONDS_PER_TEST);
        tests[i].run();
        printf("ok %s\n", running);
        fflush(stdout);
        passed++;
    }
    remove_tree(root);
    printf("%d tests passed\n", passed);
    return passed == 0;
}
