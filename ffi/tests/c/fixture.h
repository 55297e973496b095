// What the C tests share: a breaker on a manual clock, and short ways to drive it.
#ifndef FIXTURE_H
#define FIXTURE_H

#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "../check.h"

enum { MAX_EVENTS = 64, SECOND = 1000, COOL_DOWN = 10 * SECOND };

typedef struct {
    tripword_clock *clock;
    tripword_breaker *breaker;
    atomic_int event_count;
    // Without their strings.
    tripword_transition events[MAX_EVENTS];
} fixture;

#define PAIRS(...) ((const char *const[]){__VA_ARGS__, NULL})
#define NO_PAIRS ((const char *const[]){NULL})

// 3 consecutive failures, a cool-down of 10 s and 1 probe, unless `pairs` says otherwise.
tripword_policy *policy_of(const char *const *pairs);
tripword_limits *limits_of(const tripword_clock *clock, const char *const *pairs);
// Both free `policy`.
fixture *start_named(const char *name, tripword_policy *policy);
fixture *start_with(tripword_policy *policy);
fixture *start(const char *const *pairs);
void stop(fixture *f);

void advance(const fixture *f, uint64_t ms);
tripword_state state_of(const tripword_breaker *breaker);
tripword_snapshot snapshot_of(const tripword_breaker *breaker);
tripword_usage usage_of(const tripword_limits *limits, tripword_resource resource);
bool text_is(tripword_text text, const char *expected);

// Each fails the test unless the breaker answers so.
tripword_permit admit(const tripword_breaker *breaker);
tripword_rejection refuse(const tripword_breaker *breaker);
void report(const tripword_breaker *breaker, tripword_outcome outcome, int times);
void trip(const tripword_breaker *breaker);

// Runs `work` on `count` threads, and waits for them.
void on_threads(int count, void *(*work)(void *), void *argument);
// Checks that 8 threads can be inside guarded calls at once.
void check_calls_overlap(const tripword_breaker *breaker);
// Runs `work` in a forked child, whose failed checks fail the test when it is joined.
pid_t fork_child(void (*work)(void *), void *argument);
void join_child(pid_t child);

#endif
