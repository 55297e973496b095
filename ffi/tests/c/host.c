// Host scope, across real processes. Each has a manual clock of its own, which starts at zero.
#include <signal.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include "fixture.h"

static fixture *join(const char *directory) {
    return start(PAIRS("scope", "host", "store", directory));
}

static void join_and_fail_once(void *directory) {
    fixture *b = join(directory);
    CHECK_EQ(snapshot_of(b->breaker).consecutive_failures, 2);
    report(b->breaker, TRIPWORD_FAILURE, 1);
    CHECK_EQ(b->event_count, 1);
}

static void join_late_and_probe(void *directory) {
    fixture *c = join(directory);
    advance(c, 9 * SECOND);
    CHECK_EQ(refuse(c->breaker).retry_after_ms, SECOND);
    advance(c, SECOND);
    CHECK(admit(c->breaker).is_probe);
}

TEST(a_joining_process_shares_the_streak_the_deadline_and_the_probe) {
    const char *directory = temporary_directory();
    fixture *a = join(directory);
    CHECK_EQ(snapshot_of(a->breaker).scope, TRIPWORD_SCOPE_HOST);
    report(a->breaker, TRIPWORD_FAILURE, 2);
    join_child(fork_child(join_and_fail_once, (void *)directory));
    CHECK_EQ(state_of(a->breaker), TRIPWORD_OPEN);
    join_child(fork_child(join_late_and_probe, (void *)directory));
    advance(a, COOL_DOWN);
    CHECK_EQ(refuse(a->breaker).reason, TRIPWORD_REASON_PROBING);
    stop(a);
}

typedef struct {
    fixture *f;
    tripword_permit permit;
    atomic_int probes;
} shared;

static void race_for_the_probe(void *argument) {
    shared *s = argument;
    tripword_permit permit;
    for (int i = 0; i < 1000; i++) s->probes += tripword_acquire(s->f->breaker, &permit, NULL) == 0;
}

TEST(workers_forked_after_the_breaker_was_made_send_one_probe_in_all) {
    shared *s = mmap(NULL, sizeof *s, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    s->f = join(temporary_directory());
    trip(s->f->breaker);
    advance(s->f, COOL_DOWN);
    pid_t workers[8];
    for (int i = 0; i < 8; i++) workers[i] = fork_child(race_for_the_probe, s);
    for (int i = 0; i < 8; i++) join_child(workers[i]);
    CHECK_EQ(s->probes, 1);
    stop(s->f);
    munmap(s, sizeof *s);
}

static void fail_the_inherited_permit(void *argument) {
    shared *s = argument;
    OK(tripword_record(s->f->breaker, &s->permit, TRIPWORD_FAILURE));
}

TEST(a_child_does_not_report_its_parents_call) {
    shared s = {.f = join(temporary_directory())};
    s.permit = admit(s.f->breaker);
    join_child(fork_child(fail_the_inherited_permit, &s));
    CHECK_EQ(snapshot_of(s.f->breaker).consecutive_failures, 0);
    fail_the_inherited_permit(&s);
    CHECK_EQ(snapshot_of(s.f->breaker).consecutive_failures, 1);
    stop(s.f);
}

static void probe_and_stop(void *breaker) {
    CHECK(admit(breaker).is_probe);
    raise(SIGSTOP);
}

TEST(a_process_stopped_or_killed_with_the_probe_delays_recovery_by_the_lease) {
    fixture *f = join(temporary_directory());
    trip(f->breaker);
    advance(f, COOL_DOWN);
    pid_t child = fork_child(probe_and_stop, f->breaker);
    int status;
    CHECK(waitpid(child, &status, WUNTRACED) == child && WIFSTOPPED(status));
    tripword_reason while_stopped = refuse(f->breaker).reason;
    CHECK(kill(child, SIGKILL) == 0 && waitpid(child, &status, 0) == child);
    CHECK_EQ(while_stopped, TRIPWORD_REASON_PROBING);
    advance(f, 30 * SECOND);
    report(f->breaker, TRIPWORD_SUCCESS, 1);
    CHECK_EQ(state_of(f->breaker), TRIPWORD_CLOSED);
    stop(f);
}

static void fail_under_a_higher_threshold(void *directory) {
    fixture *newer = start(PAIRS("scope", "host", "store", directory, "consecutive_failures", "9"));
    report(newer->breaker, TRIPWORD_FAILURE, 5);
    CHECK_EQ(state_of(newer->breaker), TRIPWORD_CLOSED);
}

static void force_open(void *directory) {
    OK(tripword_breaker_force_open(join(directory)->breaker));
}

TEST(processes_with_different_thresholds_keep_working_and_share_a_force) {
    const char *directory = temporary_directory();
    fixture *older = join(directory);
    join_child(fork_child(fail_under_a_higher_threshold, (void *)directory));
    report(older->breaker, TRIPWORD_FAILURE, 1);
    CHECK_EQ(state_of(older->breaker), TRIPWORD_OPEN);
    join_child(fork_child(force_open, (void *)directory));
    CHECK_EQ(refuse(older->breaker).reason, TRIPWORD_REASON_FORCED_OPEN);
    stop(older);
}

TEST(host_calls_are_not_serialised) {
    fixture *f = join(temporary_directory());
    check_calls_overlap(f->breaker);
    stop(f);
}

TEST(a_store_that_is_no_directory_is_an_error_that_names_it) {
    const char *file = write_file(temporary_directory(), "plain-file", "");
    tripword_policy *policy = policy_of(PAIRS("scope", "host", "store", file));
    tripword_breaker *breaker;
    CHECK_ERROR(tripword_breaker_new("b", policy, &breaker), TRIPWORD_ERROR_SCOPE, "plain-file");
    tripword_policy_free(policy);
}

static void take_a_slot_and_die(void *limits) {
    tripword_slot slot;
    OK(tripword_limits_try_acquire(limits, TRIPWORD_RESOURCE_REQUEST, NULL, &slot, NULL));
    CHECK_EQ(tripword_limits_try_acquire(limits, TRIPWORD_RESOURCE_REQUEST, NULL, &slot, NULL),
             TRIPWORD_REJECTED);
}

TEST(limits_count_for_the_host_and_take_back_the_slots_of_a_process_that_ended) {
    tripword_limits *limits =
        limits_of(NULL, PAIRS("scope", "host", "store", temporary_directory(), "max_requests", "2",
                              "max_pending_requests", "1", "pending_timeout", "2m"));
    tripword_slot own, left;
    OK(tripword_limits_acquire(limits, TRIPWORD_RESOURCE_REQUEST, NULL, &own, NULL));
    join_child(fork_child(take_a_slot_and_die, limits));
    OK(tripword_limits_acquire(limits, TRIPWORD_RESOURCE_REQUEST, NULL, &left, NULL));
    OK(tripword_limits_release(limits, &own));
    OK(tripword_limits_release(limits, &left));
    CHECK_EQ(usage_of(limits, TRIPWORD_RESOURCE_REQUEST).in_use, 0);
    tripword_limits_free(limits);
}

TEST(limits_whose_store_is_no_directory_are_an_error_that_names_it) {
    const char *file = write_file(temporary_directory(), "plain-file", "");
    tripword_limit_keys *keys = tripword_limit_keys_new();
    OK(tripword_limit_keys_set(keys, TRIPWORD_PRIORITY_DEFAULT, "scope", "host"));
    OK(tripword_limit_keys_set(keys, TRIPWORD_PRIORITY_DEFAULT, "store", file));
    tripword_limits *limits;
    CHECK_ERROR(tripword_limits_new("db", keys, NULL, &limits), TRIPWORD_ERROR_SCOPE, "plain-file");
    tripword_limit_keys_free(keys);
}

static void succeed_five_times(void *f) { report(((fixture *)f)->breaker, TRIPWORD_SUCCESS, 5); }

TEST(a_scrape_has_the_calls_of_every_worker) {
    fixture *f = join(temporary_directory());
    succeed_five_times(f);
    for (int i = 0; i < 2; i++) join_child(fork_child(succeed_five_times, f));
    tripword_scrape *scrape = tripword_scrape_new();
    char *page;
    OK(tripword_scrape_breaker(scrape, f->breaker));
    OK(tripword_scrape_prometheus(scrape, &page));
    CHECK_HAS(page, "outcome=\"success\"} 15\n");
    CHECK_EQ(snapshot_of(f->breaker).successes, 5);
    tripword_string_free(page);
    tripword_scrape_free(scrape);
    stop(f);
}
