#include "fixture.h"

#include <sys/wait.h>

tripword_policy *policy_of(const char *const *pairs) {
    tripword_policy *policy = tripword_policy_new();
    OK(tripword_policy_set(policy, "consecutive_failures", "3"));
    OK(tripword_policy_set(policy, "cool_down", "10s"));
    OK(tripword_policy_set(policy, "probes", "1"));
    for (; *pairs; pairs += 2) OK(tripword_policy_set(policy, pairs[0], pairs[1]));
    return policy;
}

tripword_limits *limits_of(const tripword_clock *clock, const char *const *pairs) {
    tripword_limit_keys *keys = tripword_limit_keys_new();
    for (; *pairs; pairs += 2) {
        OK(tripword_limit_keys_set(keys, TRIPWORD_PRIORITY_DEFAULT, pairs[0], pairs[1]));
    }
    tripword_limits *limits;
    OK(tripword_limits_new("cluster", keys, clock, &limits));
    tripword_limit_keys_free(keys);
    return limits;
}

static void keep_event(void *user_data, const tripword_transition *transition) {
    fixture *f = user_data;
    int index = f->event_count++;
    if (index < MAX_EVENTS) f->events[index] = *transition;
}

fixture *start_named(const char *name, tripword_policy *policy) {
    fixture *f = calloc(1, sizeof *f);
    OK(tripword_breaker_new(name, policy, &f->breaker));
    OK(tripword_breaker_on_transition(f->breaker, keep_event, f, free));
    tripword_policy_free(policy);
    return f;
}

fixture *start(const char *const *pairs) { return start_with(policy_of(pairs)); }

fixture *start_with(tripword_policy *policy) {
    tripword_clock *clock = tripword_clock_new(1);
    OK(tripword_policy_set_clock(policy, clock));
    fixture *f = start_named("supplier", policy);
    f->clock = clock;
    return f;
}

void stop(fixture *f) {
    tripword_clock_free(f->clock);
    tripword_breaker_free(f->breaker);
}

void advance(const fixture *f, uint64_t ms) { OK(tripword_clock_advance(f->clock, ms)); }

tripword_state state_of(const tripword_breaker *breaker) {
    tripword_state state;
    OK(tripword_breaker_state(breaker, &state));
    return state;
}

tripword_snapshot snapshot_of(const tripword_breaker *breaker) {
    tripword_snapshot snapshot;
    OK(tripword_breaker_snapshot(breaker, &snapshot));
    return snapshot;
}

tripword_usage usage_of(const tripword_limits *limits, tripword_resource resource) {
    tripword_usage usage;
    OK(tripword_limits_usage(limits, resource, TRIPWORD_PRIORITY_DEFAULT, &usage));
    return usage;
}

bool text_is(tripword_text text, const char *expected) {
    return text.length == strlen(expected) && memcmp(text.data, expected, text.length) == 0;
}

tripword_permit admit(const tripword_breaker *breaker) {
    tripword_permit permit;
    OK(tripword_acquire(breaker, &permit, NULL));
    return permit;
}

tripword_rejection refuse(const tripword_breaker *breaker) {
    tripword_permit permit;
    tripword_rejection rejection;
    CHECK_EQ(tripword_acquire(breaker, &permit, &rejection), TRIPWORD_REJECTED);
    return rejection;
}

void report(const tripword_breaker *breaker, tripword_outcome outcome, int times) {
    while (times-- > 0) {
        tripword_permit permit = admit(breaker);
        OK(tripword_record(breaker, &permit, outcome));
    }
}

void trip(const tripword_breaker *breaker) {
    report(breaker, TRIPWORD_FAILURE, 3);
    CHECK_EQ(state_of(breaker), TRIPWORD_OPEN);
}

void on_threads(int count, void *(*work)(void *), void *argument) {
    pthread_t threads[count];
    pthread_attr_t small;
    pthread_attr_init(&small);
    pthread_attr_setstacksize(&small, 512 * 1024);
    for (int i = 0; i < count; i++) CHECK(pthread_create(&threads[i], &small, work, argument) == 0);
    for (int i = 0; i < count; i++) pthread_join(threads[i], NULL);
    pthread_attr_destroy(&small);
}

typedef struct {
    const tripword_breaker *breaker;
    atomic_int inside;
} meeting;

static tripword_outcome meet(void *user_data, tripword_permit *permit) {
    (void)permit;
    meeting *m = user_data;
    m->inside++;
    EVENTUALLY(m->inside == 8);
    return TRIPWORD_SUCCESS;
}

static void *call_and_meet(void *m) {
    OK(tripword_call(((meeting *)m)->breaker, meet, m, NULL));
    return NULL;
}

void check_calls_overlap(const tripword_breaker *breaker) {
    meeting m = {breaker, 0};
    on_threads(8, call_and_meet, &m);
    CHECK_EQ(snapshot_of(breaker).successes, 8);
}

pid_t fork_child(void (*work)(void *), void *argument) {
    pid_t child = fork();
    CHECK(child >= 0);
    if (child == 0) {
        alarm(300);
        work(argument);
        _exit(0);
    }
    return child;
}

void join_child(pid_t child) {
    int status;
    CHECK_EQ(waitpid(child, &status, 0), child);
    CHECK_EQ(status, 0);
}
