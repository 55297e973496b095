// Times loops side by side, and prints one JSON row for each. It is both C and C++.
#ifndef HARNESS_H
#define HARNESS_H

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <tripword.h>

enum { MAX_THREADS = 64, MAX_CONTENDERS = 4, ROUNDS = 7, SCRIPT_LENGTH = 1 << 20 };
enum { PATH_SIZE = 128, TAIL_CALLS = 4 * SCRIPT_LENGTH };
static const double ROUND_NS = 40e6;

// Makes `calls` calls on `subject`. `offset` differs between threads.
typedef void (*loop_fn)(void *subject, size_t offset, size_t calls);

typedef struct {
    const char *who;
    loop_fn loop;
    void *subject;
} contender;

typedef struct {
    const contender *timed;
    size_t offset, calls;
    pthread_barrier_t *start;
    double began, ended;
} worker;

// If set, only rows whose path holds this text are run.
static const char *row_filter;

static inline void must(tripword_status status) {
    if (status != TRIPWORD_OK) {
        fprintf(stderr, "status %d: %s\n", status, tripword_last_error());
        exit(1);
    }
}

static inline double now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e9 + (double)now.tv_nsec;
}

static inline void *work(void *argument) {
    worker *self = (worker *)argument;
    pthread_barrier_wait(self->start);
    self->began = now_ns();
    self->timed->loop(self->timed->subject, self->offset, self->calls);
    self->ended = now_ns();
    return NULL;
}

// Wall time over all calls. Even one thread is a new thread: in a process that has never had a
// second, glibc's mutexes skip their atomic instructions.
static inline double ns_per_call(const contender *timed, size_t threads, size_t calls) {
    pthread_t ids[MAX_THREADS];
    worker workers[MAX_THREADS];
    pthread_barrier_t start;
    pthread_barrier_init(&start, NULL, (unsigned)threads);
    calls = calls / threads + 1;
    for (size_t i = 0; i < threads; i++) {
        worker each = {timed, i * (SCRIPT_LENGTH / threads), calls, &start, 0, 0};
        workers[i] = each;
        if (pthread_create(&ids[i], NULL, work, &workers[i]) != 0) abort();
    }
    double began = 1e300, ended = 0;
    for (size_t i = 0; i < threads; i++) {
        pthread_join(ids[i], NULL);
        if (workers[i].began < began) began = workers[i].began;
        if (workers[i].ended > ended) ended = workers[i].ended;
    }
    pthread_barrier_destroy(&start);
    return (ended - began) / (double)(calls * threads);
}

static inline int ascending(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

// Writes a row's path, and says whether it is to run.
static inline bool name_row(char *path, const char *what, size_t threads) {
    snprintf(path, PATH_SIZE, "%s, %zu thread%s", what, threads, threads == 1 ? "" : "s");
    return !row_filter || strstr(path, row_filter);
}

static inline void print(const char *interface, const char *path, const char *who, double ns) {
    printf("{\"interface\": \"%s\", \"path\": \"%s\", \"who\": \"%s\", \"ns\": %.2f}\n", interface,
           path, who, ns);
    fflush(stdout);
}

// The contenders take turns, and each one's median round counts.
static inline void row(const char *interface, const char *what, size_t threads,
                       const contender *contenders, size_t count) {
    char path[PATH_SIZE];
    if (!name_row(path, what, threads)) return;
    size_t calls[MAX_CONTENDERS];
    double rounds[MAX_CONTENDERS][ROUNDS];
    for (size_t i = 0; i < count; i++) {
        size_t trial = (size_t)(ROUND_NS / 4 / ns_per_call(&contenders[i], 1, 1000));
        calls[i] = (size_t)(ROUND_NS / ns_per_call(&contenders[i], threads, trial));
    }
    for (size_t round = 0; round < ROUNDS; round++) {
        for (size_t i = 0; i < count; i++) {
            rounds[i][round] = ns_per_call(&contenders[i], threads, calls[i]);
        }
    }
    for (size_t i = 0; i < count; i++) {
        qsort(rounds[i], ROUNDS, sizeof(double), ascending);
        print(interface, path, contenders[i].who, rounds[i][ROUNDS / 2]);
    }
}

typedef struct {
    const contender *timed;
    size_t threads;
    double *times;
} stopwatch;

static inline void time_each(void *subject, size_t offset, size_t calls) {
    const stopwatch *self = (const stopwatch *)subject;
    double *times = self->times + offset / (SCRIPT_LENGTH / self->threads) * calls;
    for (size_t i = 0; i < calls; i++) {
        double began = now_ns();
        self->timed->loop(self->timed->subject, offset + i, 1);
        times[i] = now_ns() - began;
    }
}

// Times every call alone, and reports the 99.9th percentile. Two clock reads are in it.
static inline void tail_row(const char *interface, const char *what, size_t threads,
                            const contender *contenders, size_t count) {
    char path[PATH_SIZE];
    if (!name_row(path, what, threads)) return;
    size_t calls = (TAIL_CALLS / threads + 1) * threads;
    double *times = (double *)calloc(calls, sizeof(double));
    for (size_t i = 0; i < count; i++) {
        stopwatch watch = {&contenders[i], threads, times};
        contender each = {contenders[i].who, time_each, &watch};
        ns_per_call(&each, threads, TAIL_CALLS);
        qsort(times, calls, sizeof(double), ascending);
        print(interface, path, contenders[i].who, times[calls * 999 / 1000]);
    }
    free(times);
}

#endif
