// The header's inline path, against the library's own functions.
#include <ucontext.h>

#include "fixture.h"

enum { CALLS = 1000, THREADS = 60, STACK = 1 << 18 };

// Whether a call stays inline from end to end. Either way the call is made.
static bool stays_inline(const tripword_breaker *breaker) {
    tripword_permit permit;
    const bool admitted = tripword_view_admit(breaker, &permit);
    if (!admitted) OK(tripword_acquire(breaker, &permit, NULL));
    if (tripword_view_succeed(breaker, &permit)) return admitted;
    OK(tripword_record(breaker, &permit, TRIPWORD_SUCCESS));
    return false;
}

static void check_successes(const tripword_breaker *breaker, uint64_t count) {
    const tripword_snapshot read = snapshot_of(breaker);
    CHECK_EQ(read.admitted, count);
    CHECK_EQ(read.successes, count);
}

// After a change to the core's layout, put the library's numbers in ffi/inline.h.
TEST(the_header_has_the_view_of_its_own_library) {
    const size_t *library = tripword_view_numbers();
#define SAME(name, number) CHECK_EQ(*library++, TRIPWORD_VIEW_##name);
    TRIPWORD_VIEW(SAME)
}

typedef struct {
    const tripword_breaker *breaker;
    pthread_barrier_t all_alive;
} crowd;

static void *call_inline(void *argument) {
    crowd *all = argument;
    stays_inline(all->breaker);
    pthread_barrier_wait(&all->all_alive);
    for (int i = 1; i < CALLS; i++) CHECK(stays_inline(all->breaker));
    return NULL;
}

TEST(each_of_many_threads_counts_inline_and_exactly) {
    fixture *f = start(NO_PAIRS);
    crowd all = {.breaker = f->breaker};
    pthread_barrier_init(&all.all_alive, NULL, THREADS);
    pthread_t threads[THREADS];
    for (int i = 0; i < THREADS; i++) CHECK(!pthread_create(&threads[i], NULL, call_inline, &all));
    for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
    check_successes(f->breaker, THREADS * CALLS);
    stop(f);
}

TEST(a_call_leaves_the_inline_path_when_a_rule_has_a_say) {
    fixture *f = start(NO_PAIRS);
    stays_inline(f->breaker);
    CHECK(stays_inline(f->breaker));
    report(f->breaker, TRIPWORD_FAILURE, 1);
    CHECK(!stays_inline(f->breaker));
    CHECK_EQ(snapshot_of(f->breaker).consecutive_failures, 0);
    report(f->breaker, TRIPWORD_ABANDONED, 1);
    CHECK(!stays_inline(f->breaker));
    tripword_permit late = admit(f->breaker);
    OK(tripword_breaker_force_closed(f->breaker));
    CHECK(!stays_inline(f->breaker));
    OK(tripword_breaker_reset(f->breaker));
    CHECK(!tripword_view_succeed(f->breaker, &late));
    OK(tripword_record(f->breaker, &late, TRIPWORD_SUCCESS));
    CHECK(stays_inline(f->breaker));
    stop(f);

    const char *const *const RULES[] = {PAIRS("slow_call", "1s"), PAIRS("failure_rate", "0.5"),
                                        PAIRS("scope", "host", "store", temporary_directory())};
    for (int i = 0; i < 3; i++) {
        tripword_policy *policy = tripword_policy_new();
        for (const char *const *pair = RULES[i]; *pair; pair += 2) {
            OK(tripword_policy_set(policy, pair[0], pair[1]));
        }
        tripword_breaker *breaker;
        OK(tripword_breaker_new("ruled", policy, &breaker));
        for (int call = 0; call < 3; call++) CHECK(!stays_inline(breaker));
        check_successes(breaker, 3);
        tripword_breaker_free(breaker);
        tripword_policy_free(policy);
    }
}

static void *call_with_another_view(void *breaker) {
    tripword_view_handle1 = &tripword_view_differs;
    for (int i = 0; i < CALLS; i++) CHECK(!stays_inline(breaker));
    return NULL;
}

TEST(with_a_view_that_differs_the_library_makes_every_call) {
    fixture *f = start(NO_PAIRS);
    on_threads(2, call_with_another_view, f->breaker);
    check_successes(f->breaker, 2 * CALLS);
    stop(f);
}

static pthread_key_t at_exit;

// The C library runs this after the destructor that gives the thread's index back.
static void call_while_ending(void *breaker) {
    CHECK(!stays_inline(breaker));
}

static void *call_and_end(void *breaker) {
    stays_inline(breaker);
    CHECK(stays_inline(breaker));
    pthread_setspecific(at_exit, breaker);
    return NULL;
}

TEST(a_thread_that_is_ending_no_longer_writes_the_tallies_that_were_its_own) {
    fixture *f = start(NO_PAIRS);
    CHECK(!pthread_key_create(&at_exit, call_while_ending));
    on_threads(4, call_and_end, f->breaker);
    check_successes(f->breaker, 4 * 3);
    pthread_key_delete(at_exit);
    stop(f);
}

// A coroutine whose call starts on one thread and ends on another.
static struct {
    const tripword_breaker *breaker;
    bool is_inline;
    ucontext_t own, host;
    char stack[STACK];
} coroutine;

static tripword_outcome suspend(void *unused, tripword_permit *permit) {
    (void)unused, (void)permit;
    CHECK(!swapcontext(&coroutine.own, &coroutine.host));
    return TRIPWORD_SUCCESS;
}

static void call_and_suspend(void) {
    OK(coroutine.is_inline ? tripword_call(coroutine.breaker, suspend, NULL, NULL)
                           : tripword_call_sized(coroutine.breaker, suspend, NULL, NULL, 0));
}

static void *resume(void *unused) {
    stays_inline(coroutine.breaker);
    const uintptr_t own = tripword_view_tallies(coroutine.breaker);
    const uint64_t before = TRIPWORD_VIEW_LOAD(uint64_t, own, TRIPWORD_VIEW_SUCCESSES);
    CHECK(!swapcontext(&coroutine.host, &coroutine.own));
    CHECK_EQ(TRIPWORD_VIEW_LOAD(uint64_t, own, TRIPWORD_VIEW_SUCCESSES), before + 1);
    return unused;
}

TEST(a_call_that_changes_threads_is_counted_by_the_one_that_ends_it) {
    for (int is_inline = 0; is_inline < 2; is_inline++) {
        fixture *f = start(NO_PAIRS);
        stays_inline(f->breaker);
        coroutine.breaker = f->breaker;
        coroutine.is_inline = is_inline;
        CHECK(!getcontext(&coroutine.own));
        coroutine.own.uc_stack = (stack_t){.ss_sp = coroutine.stack, .ss_size = STACK};
        coroutine.own.uc_link = &coroutine.host;
        makecontext(&coroutine.own, call_and_suspend, 0);
        CHECK(!swapcontext(&coroutine.host, &coroutine.own));
        on_threads(1, resume, NULL);
        check_successes(f->breaker, 3);
        stop(f);
    }
}
