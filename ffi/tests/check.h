// A minimal test runner for C and C++. An argument chooses the tests whose names hold it, or,
// after a minus sign, leaves them out.
#ifndef CHECK_H
#define CHECK_H

#include <stdbool.h>
#include <stdint.h>
#include <tripword.h>

#ifdef __cplusplus
extern "C" {
#endif

void add_test(const char *name, void (*run)(void));
__attribute__((noreturn, format(printf, 3, 4))) void fail_test(const char *file, int line,
                                                               const char *format, ...);
// If set, it is called when a check fails.
extern void (*on_failure)(void);
bool contains(const char *text, const char *part);

// A new, empty directory, which is removed when all tests have passed.
const char *temporary_directory(void);
void remove_tree(const char *path);
// Writes `text` to a file in `directory`, and gives its path, which lasts until the next call.
const char *write_file(const char *directory, const char *name, const char *text);
// Sleeps for a moment; false once `*naps` adds up to a wait that no loaded machine needs.
bool nap(int *naps);

#ifdef __cplusplus
}
#endif

#define TEST(name)                                                                       \
    static void name(void);                                                              \
    __attribute__((constructor)) static void add_##name(void) { add_test(#name, name); } \
    static void name(void)

#define CHECK(...) ((__VA_ARGS__) ? (void)0 : fail_test(__FILE__, __LINE__, "%s", #__VA_ARGS__))

#define CHECK_EQ(actual, expected)                                                       \
    do {                                                                                 \
        long long got = (long long)(actual), wanted = (long long)(expected);             \
        if (got != wanted) {                                                             \
            fail_test(__FILE__, __LINE__, "%s is %lld, not %lld", #actual, got, wanted); \
        }                                                                                \
    } while (0)

#define CHECK_HAS(text, part) \
    (contains(text, part) ? (void)0 : fail_test(__FILE__, __LINE__, "no \"%s\" in: %s", part, text))

#define OK(call) CHECK_EQ(call, TRIPWORD_OK)

#define CHECK_ERROR(call, status, part)         \
    do {                                        \
        CHECK_EQ(call, status);                 \
        CHECK_HAS(tripword_last_error(), part); \
    } while (0)

#define EVENTUALLY(...) \
    for (int naps = 0; !(__VA_ARGS__);) CHECK(nap(&naps) && "in time: " #__VA_ARGS__)

#endif
