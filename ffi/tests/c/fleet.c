// Fleet scope, on the real Valkey that scripts/with-servers starts. Replicas are processes.
#include <arpa/inet.h>
#include <poll.h>
#include <signal.h>
#include <sys/socket.h>

#include "fixture.h"

// gcc's ASan can hang a child that is forked while another thread allocates. So each test has a
// process of its own, and forks its replicas before its first breaker starts a worker.
#define FLEET_TEST(name)                                                                  \
    static void name##_alone(void);                                                       \
    static void name##_then_exit(void *unused) { (void)unused, name##_alone(), exit(0); } \
    TEST(name) { join_child(fork_child(name##_then_exit, NULL)); }                        \
    static void name##_alone(void)

static const char *store_url(const char *variable) {
    const char *url = getenv(variable);
    CHECK(url && "run this under scripts/with-servers");
    return url;
}

static const char *valkey(void) { return store_url("TRIPWORD_TEST_VALKEY"); }

// A circuit that no other test or run has used.
static const char *new_circuit(void) { return temporary_directory(); }

static fixture *join(const char *circuit, const char *url, const char *const *pairs) {
    tripword_policy *policy =
        policy_of(PAIRS("scope", "fleet", "store", url, "store_timeout", "1m", "cool_down", "1h"));
    for (; *pairs; pairs += 2) OK(tripword_policy_set(policy, pairs[0], pairs[1]));
    return start_named(circuit, policy);
}

static bool succeeds_until_closed(const tripword_breaker *breaker) {
    tripword_permit permit;
    if (tripword_acquire(breaker, &permit, NULL) == TRIPWORD_OK) {
        OK(tripword_record(breaker, &permit, TRIPWORD_SUCCESS));
    }
    return state_of(breaker) == TRIPWORD_CLOSED;
}

typedef struct {
    const char *circuit, *url, *threshold;
} replica;

static void fail_once(void *argument) {
    const replica *r = argument;
    fixture *f = join(r->circuit, r->url, PAIRS("consecutive_failures", r->threshold));
    report(f->breaker, TRIPWORD_FAILURE, 1);
    OK(tripword_flush_all());
}

static void check_failures_are_pooled(const char *url) {
    replica others = {new_circuit(), url, "3"};
    for (int i = 0; i < 3; i++) join_child(fork_child(fail_once, &others));
    fixture *f = join(others.circuit, url, NO_PAIRS);
    CHECK_EQ(refuse(f->breaker).reason, TRIPWORD_REASON_OPEN);
    tripword_snapshot seen = snapshot_of(f->breaker);
    CHECK(seen.scope == TRIPWORD_SCOPE_FLEET && seen.snapshot_age_ms >= 0 && seen.failures == 0);
    OK(tripword_breaker_reset(f->breaker));
    report(f->breaker, TRIPWORD_SUCCESS, 1);
    stop(f);
}

FLEET_TEST(fleet_replicas_pool_their_failures_on_valkey) { check_failures_are_pooled(valkey()); }

FLEET_TEST(fleet_replicas_pool_their_failures_on_dynamodb) {
    check_failures_are_pooled(store_url("TRIPWORD_TEST_DYNAMODB"));
}

FLEET_TEST(fleet_replicas_with_different_thresholds_keep_working) {
    replica newer = {new_circuit(), valkey(), "9"}, older = {newer.circuit, valkey(), "3"};
    for (int i = 0; i < 4; i++) join_child(fork_child(fail_once, &newer));
    join_child(fork_child(fail_once, &older));
    fixture *f = join(newer.circuit, valkey(), PAIRS("consecutive_failures", "9"));
    CHECK_EQ(refuse(f->breaker).reason, TRIPWORD_REASON_OPEN);
    stop(f);
}

static void fail_and_exit_normally(void *argument) {
    const replica *r = argument;
    // Never freed, so that only the exit can flush it.
    static fixture *f;
    f = join(r->circuit, r->url, NO_PAIRS);
    report(f->breaker, TRIPWORD_FAILURE, 1);
    exit(0);
}

FLEET_TEST(fleet_outcomes_are_flushed_at_a_normal_exit) {
    replica others = {new_circuit(), valkey(), "3"};
    for (int i = 0; i < 3; i++) join_child(fork_child(fail_and_exit_normally, &others));
    fixture *f = join(others.circuit, valkey(), NO_PAIRS);
    CHECK_EQ(refuse(f->breaker).reason, TRIPWORD_REASON_OPEN);
    stop(f);
}

FLEET_TEST(fleet_calls_are_not_serialised) {
    fixture *f = join(new_circuit(), valkey(), NO_PAIRS);
    check_calls_overlap(f->breaker);
    stop(f);
}

// These must fork beside a worker, so they are built a second time, without ASan.
#ifdef FORK_BESIDE_WORKER
// Whether a call is rejected for `reason`. One that is admitted counts for nothing.
static bool is_refused(const tripword_breaker *breaker, tripword_reason reason) {
    tripword_permit permit;
    tripword_rejection why;
    if (tripword_acquire(breaker, &permit, &why) == TRIPWORD_REJECTED) return why.reason == reason;
    OK(tripword_record(breaker, &permit, TRIPWORD_IGNORED));
    return false;
}

static void find_no_probe_left(void *breaker) {
    EVENTUALLY(is_refused(breaker, TRIPWORD_REASON_PROBING));
}

FLEET_TEST(fleet_workers_forked_with_the_breaker_share_its_one_probe) {
    fixture *f = join(new_circuit(), valkey(), PAIRS("cool_down", "100ms", "probe_lease", "1h"));
    report(f->breaker, TRIPWORD_FAILURE, 3);
    OK(tripword_breaker_flush(f->breaker));
    tripword_permit probe;
    EVENTUALLY(tripword_acquire(f->breaker, &probe, NULL) == TRIPWORD_OK);
    CHECK(probe.is_probe);
    join_child(fork_child(find_no_probe_left, f->breaker));
    OK(tripword_record(f->breaker, &probe, TRIPWORD_SUCCESS));
    EVENTUALLY(state_of(f->breaker) == TRIPWORD_CLOSED);
    stop(f);
}

static void force_open(void *breaker) { OK(tripword_breaker_force_open(breaker)); }

FLEET_TEST(fleet_forces_by_a_forked_worker_arrive_as_a_peers_change) {
    fixture *f = join(new_circuit(), valkey(), NO_PAIRS);
    report(f->breaker, TRIPWORD_SUCCESS, 1);
    join_child(fork_child(force_open, f->breaker));
    EVENTUALLY(is_refused(f->breaker, TRIPWORD_REASON_FORCED_OPEN));
    EVENTUALLY(f->event_count == 1 && f->events[0].cause == TRIPWORD_CAUSE_PEER);
    stop(f);
}
#endif

static struct sockaddr_in loopback(int port) {
    return (struct sockaddr_in){.sin_family = AF_INET,
                                .sin_port = htons((uint16_t)port),
                                .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
}

static int connect_to_valkey(void) {
    struct sockaddr_in address = loopback(atoi(strrchr(valkey(), ':') + 1));
    int connection = socket(AF_INET, SOCK_STREAM, 0);
    CHECK(connect(connection, (struct sockaddr *)&address, sizeof address) == 0);
    return connection;
}

static void empty_the_store(void) {
    int connection = connect_to_valkey();
    char reply[3];
    CHECK(write(connection, "FLUSHALL\r\n", 10) == 10);
    CHECK(recv(connection, reply, 3, MSG_WAITALL) == 3 && memcmp(reply, "+OK", 3) == 0);
    close(connection);
}

FLEET_TEST(fleet_state_is_recreated_when_the_store_is_emptied) {
    fixture *f = join(new_circuit(), valkey(), PAIRS("cool_down", "100ms", "probe_lease", "2s"));
    for (int round = 0; round < 3; round++) {
        tripword_permit probe = {0};
        if (round >= 1) report(f->breaker, TRIPWORD_FAILURE, 3);
        OK(tripword_breaker_flush(f->breaker));
        if (round == 2) EVENTUALLY(tripword_acquire(f->breaker, &probe, NULL) == TRIPWORD_OK);
        empty_the_store();
        EVENTUALLY(succeeds_until_closed(f->breaker));
        // The old lease is void, so its failure reopens nothing.
        if (round == 2) OK(tripword_record(f->breaker, &probe, TRIPWORD_FAILURE));
        OK(tripword_breaker_flush(f->breaker));
        CHECK_EQ(state_of(f->breaker), TRIPWORD_CLOSED);
    }
    stop(f);
}

// Stands between one replica and Valkey, counts its requests, and can hold the replies back.
static struct {
    int listener;
    char url[64];
    atomic_bool holding, held, stopping;
    atomic_int requests;
    pthread_t thread;
} proxy;

static bool relay(int from, int to) {
    char bytes[65536];
    ssize_t length = read(from, bytes, sizeof bytes);
    return length > 0 && write(to, bytes, (size_t)length) == length;
}

// One connection at a time, which is all that a replica makes.
static void *run_proxy(void *unused) {
    struct pollfd ends[3] = {{proxy.listener, POLLIN, 0}, {-1, POLLIN, 0}, {-1, POLLIN, 0}};
    while (!proxy.stopping) {
        poll(ends, 3, 5);
        bool open = true;
        if (ends[1].revents) {
            proxy.requests++;
            open = relay(ends[1].fd, ends[2].fd);
        }
        if (ends[2].revents && proxy.holding) {
            proxy.held = true;
            usleep(1000);
        } else if (ends[2].revents) {
            open &= relay(ends[2].fd, ends[1].fd);
        }
        if (!open || ends[0].revents) {
            close(ends[1].fd), close(ends[2].fd);
            ends[1].fd = ends[0].revents ? accept(proxy.listener, NULL, NULL) : -1;
            ends[2].fd = ends[0].revents ? connect_to_valkey() : -1;
        }
    }
    close(ends[1].fd), close(ends[2].fd);
    return unused;
}

static const char *start_proxy(void) {
    struct sockaddr_in address = loopback(0);
    socklen_t size = sizeof address;
    signal(SIGPIPE, SIG_IGN);
    proxy.holding = proxy.held = proxy.stopping = false;
    proxy.requests = 0;
    proxy.listener = socket(AF_INET, SOCK_STREAM, 0);
    CHECK(bind(proxy.listener, (struct sockaddr *)&address, size) == 0 &&
          listen(proxy.listener, 16) == 0);
    CHECK(getsockname(proxy.listener, (struct sockaddr *)&address, &size) == 0);
    snprintf(proxy.url, sizeof proxy.url, "redis://127.0.0.1:%d", ntohs(address.sin_port));
    CHECK(pthread_create(&proxy.thread, NULL, run_proxy, NULL) == 0);
    return proxy.url;
}

static void stop_proxy(void) {
    proxy.stopping = true;
    pthread_join(proxy.thread, NULL);
    close(proxy.listener);
}

static void *call_twenty_times(void *breaker) {
    report(breaker, TRIPWORD_SUCCESS, 20);
    return NULL;
}

FLEET_TEST(fleet_callers_on_a_cold_cache_share_one_request) {
    fixture *f = join(new_circuit(), start_proxy(), PAIRS("max_staleness", "1h"));
    on_threads(50, call_twenty_times, f->breaker);
    CHECK_EQ(snapshot_of(f->breaker).successes, 1000);
    // The connection's greeting is among them.
    CHECK(0 < proxy.requests && proxy.requests < 10);
    stop(f);
    stop_proxy();
}

FLEET_TEST(fleet_calls_are_unavailable_while_replies_are_late_and_a_late_one_admits_nothing) {
    const char *circuit = new_circuit();
    fixture *f = join(circuit, start_proxy(), PAIRS("max_staleness", "200ms"));
    EVENTUALLY(succeeds_until_closed(f->breaker) && snapshot_of(f->breaker).successes > 0);
    proxy.holding = true;
    tripword_permit permit;
    tripword_rejection why;
    const tripword_attempt hasty = {.has_timeout = true, .timeout_ms = 5};
    EVENTUALLY(tripword_acquire_with(f->breaker, &hasty, &permit, &why) == TRIPWORD_REJECTED &&
               proxy.held);
    CHECK_EQ(why.reason, TRIPWORD_REASON_UNAVAILABLE);

    // The reply that is held says closed, and grows older than max_staleness.
    fixture *other = join(circuit, valkey(), NO_PAIRS);
    OK(tripword_breaker_force_open(other->breaker));
    usleep(250 * 1000);
    proxy.holding = false;
    EVENTUALLY(refuse(f->breaker).reason == TRIPWORD_REASON_FORCED_OPEN);
    stop(other);
    stop(f);
    stop_proxy();
}

FLEET_TEST(fleet_commands_fail_and_calls_are_unavailable_when_the_store_is_silent) {
    const char *url = start_proxy();
    proxy.holding = true;
    fixture *f =
        join(new_circuit(), url, PAIRS("store_timeout", "50ms", "store_retry_delay", "1h"));
    for (int i = 0; i < 1000; i++) CHECK_EQ(refuse(f->breaker).reason, TRIPWORD_REASON_UNAVAILABLE);
    EVENTUALLY(snapshot_of(f->breaker).store_errors > 0);
    CHECK(proxy.requests < 10);
    CHECK_EQ(tripword_breaker_force_open(f->breaker), TRIPWORD_ERROR_SCOPE);
    stop(f);
    stop_proxy();
}

// Each set of limits is a replica of its own.
static tripword_limits *join_limits(const char *name) {
    tripword_limit_keys *keys = tripword_limit_keys_new();
    const char *const *pairs = PAIRS("scope", "fleet", "store", valkey(), "store_timeout", "1m",
                                     "lease", "1m", "max_requests", "1");
    for (; *pairs; pairs += 2) {
        OK(tripword_limit_keys_set(keys, TRIPWORD_PRIORITY_DEFAULT, pairs[0], pairs[1]));
    }
    tripword_limits *limits;
    OK(tripword_limits_new(name, keys, NULL, &limits));
    tripword_limit_keys_free(keys);
    return limits;
}

FLEET_TEST(fleet_limits_hold_for_the_sum_of_their_replicas) {
    const char *name = new_circuit();
    tripword_limits *one = join_limits(name), *other = join_limits(name);
    tripword_slot slot, next;
    OK(tripword_limits_acquire(one, TRIPWORD_RESOURCE_REQUEST, NULL, &slot, NULL));
    const tripword_attempt brief = {.has_timeout = true, .timeout_ms = 500};
    CHECK_EQ(tripword_limits_acquire(other, TRIPWORD_RESOURCE_REQUEST, &brief, &next, NULL),
             TRIPWORD_REJECTED);
    OK(tripword_limits_release(one, &slot));
    EVENTUALLY(tripword_limits_try_acquire(other, TRIPWORD_RESOURCE_REQUEST, NULL, &next, NULL) ==
               TRIPWORD_OK);
    OK(tripword_limits_release(other, &next));
    tripword_limits_free(one);
    tripword_limits_free(other);
}
