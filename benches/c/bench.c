// The C API, through the shared library, beside a mutex breaker.
// Usage: bench HOST_DIRECTORY [ROW_FILTER]. With TRIPWORD_TEST_VALKEY set, it times fleet scope
// too.
#include <semaphore.h>
#include <sys/mman.h>

#include "harness.h"
#include "mutex_breaker.h"

// Which calls fail, and which keys are looked up: too long for a branch predictor to learn.
static bool fails[SCRIPT_LENGTH];
static uint32_t picks[SCRIPT_LENGTH];

static void script_failures(double share) {
    for (size_t i = 0; i < SCRIPT_LENGTH; i++) fails[i] = drand48() < share;
}

static inline void guarded(const tripword_breaker *breaker, bool failed) {
    tripword_permit permit;
    if (tripword_acquire(breaker, &permit, NULL) != TRIPWORD_OK) abort();
    tripword_record(breaker, &permit, failed ? TRIPWORD_FAILURE : TRIPWORD_SUCCESS);
}

static inline void locked(mutex_breaker *breaker, peer_rule rule, bool failed) {
    if (!mutex_breaker_admit(breaker, rule)) abort();
    uint64_t began = rule == BY_SLOWNESS ? clock_ms(CLOCK_MONOTONIC) : 0;
    failed |= rule == BY_SLOWNESS && clock_ms(CLOCK_MONOTONIC) - began >= 60000;
    mutex_breaker_record(breaker, rule, failed);
}

#define LOOP(name, ...)                                            \
    static void name(void *subject, size_t offset, size_t calls) { \
        (void)subject;                                             \
        for (size_t i = offset; i < offset + calls; i++) {         \
            __VA_ARGS__;                                           \
        }                                                          \
    }
#define SCRIPTED fails[i % SCRIPT_LENGTH]

static tripword_outcome succeed(void *user_data, tripword_permit *permit) {
    (void)user_data, (void)permit;
    return TRIPWORD_SUCCESS;
}

static inline void reject(const tripword_breaker *breaker, tripword_rejection *why) {
    tripword_permit permit;
    if (tripword_acquire(breaker, &permit, why) != TRIPWORD_REJECTED) abort();
}

static void probe(const tripword_breaker *breaker) {
    tripword_permit permit;
    if (tripword_acquire(breaker, &permit, NULL) != TRIPWORD_OK || !permit.is_probe) abort();
    tripword_record(breaker, &permit, TRIPWORD_IGNORED);
}

static void take_slot(const tripword_limits *limits) {
    tripword_slot slot;
    must(tripword_limits_try_acquire(limits, TRIPWORD_RESOURCE_REQUEST, NULL, &slot, NULL));
    tripword_limits_release(limits, &slot);
}

LOOP(ours_healthy, guarded(subject, false))
LOOP(ours_scripted, guarded(subject, SCRIPTED))
LOOP(ours_wrapped, must(tripword_call(subject, succeed, NULL, NULL)))
LOOP(ours_rejected, reject(subject, NULL))
LOOP(ours_explained, tripword_rejection why; reject(subject, &why))
LOOP(ours_probe, probe(subject))
LOOP(ours_snapshot, tripword_snapshot read; must(tripword_breaker_snapshot(subject, &read)))
LOOP(ours_made, tripword_breaker *made; must(tripword_breaker_new("bench", NULL, &made));
     tripword_breaker_free(made))
LOOP(ours_slot, take_slot(subject))
LOOP(peer_healthy, locked(subject, BY_STREAK, false))
LOOP(peer_scripted, locked(subject, BY_STREAK, SCRIPTED))
LOOP(peer_by_time, locked(subject, BY_TIME, SCRIPTED))
LOOP(peer_by_calls, locked(subject, BY_CALLS, SCRIPTED))
LOOP(peer_timed, locked(subject, BY_SLOWNESS, false))
LOOP(peer_limited, locked(subject, WITH_LIMIT, false))
LOOP(peer_rejected, if (mutex_breaker_admit(subject, BY_STREAK)) abort())
LOOP(peer_slot, if (sem_trywait(subject) || sem_post(subject)) abort())

static tripword_policy *policy_of(const char *const *pairs) {
    tripword_policy *policy = tripword_policy_new();
    for (; *pairs; pairs += 2) must(tripword_policy_set(policy, pairs[0], pairs[1]));
    return policy;
}

static tripword_breaker *breaker_of(tripword_policy *policy) {
    tripword_breaker *breaker;
    must(tripword_breaker_new("bench", policy, &breaker));
    tripword_policy_free(policy);
    return breaker;
}

#define POLICY(...) policy_of((const char *const[]){__VA_ARGS__, NULL})
#define NEVER_TRIPS "consecutive_failures", "1000"
#define RATE_RULE "failure_rate", "0.9"

static void versus(const char *what, size_t threads, loop_fn ours, void *subject, loop_fn peer,
                   void *peer_subject) {
    contender both[] = {{"tripword", ours, subject}, {"pthread mutex", peer, peer_subject}};
    row("C", what, threads, both, 2);
}

static void streak_rows(void) {
    tripword_breaker *ours = breaker_of(POLICY(NEVER_TRIPS, "cool_down", "1h"));
    _Alignas(128) mutex_breaker peer;
    mutex_breaker_init(&peer, 1000, NULL);
    static const size_t THREADS[] = {1, 2, 8, 64};
    for (size_t i = 0; i < 4; i++) {
        versus("closed, success", THREADS[i], ours_healthy, ours, peer_healthy, &peer);
    }
    versus("tripword_call, success", 1, ours_wrapped, ours, peer_healthy, &peer);
    static const double SHARES[] = {0.001, 0.01, 0.3};
    for (size_t i = 0; i < 3; i++) {
        char what[64];
        snprintf(what, sizeof what, "%g%% failures", SHARES[i] * 100);
        script_failures(SHARES[i]);
        for (size_t threads = 1; threads <= 2; threads++) {
            versus(what, threads, ours_scripted, ours, peer_scripted, &peer);
        }
    }
    script_failures(0.01);
    contender both[] = {{"tripword", ours_scripted, ours}, {"pthread mutex", peer_scripted, &peer}};
    tail_row("C", "p99.9, 1% failures", 2, both, 2);
    tail_row("C", "p99.9, 1% failures", 64, both, 2);
    must(tripword_breaker_reset(ours));
    peer.streak = 0;
    for (int i = 0; i < 1000; i++) guarded(ours, true), locked(&peer, BY_STREAK, true);
    for (size_t i = 0; i < 4; i++) {
        versus("rejected while open", THREADS[i], ours_rejected, ours, peer_rejected, &peer);
    }
    // The peer gives no reason and no hint.
    versus("rejected, with reason and hints", 1, ours_explained, ours, peer_rejected, &peer);
    tripword_breaker_free(ours);
}

static void rows_without_a_peer(void) {
    tripword_breaker *ours = breaker_of(POLICY("consecutive_failures", "1", "cool_down", "1ms"));
    guarded(ours, true);
    nanosleep(&(struct timespec){.tv_nsec = 2000000}, NULL);
    row("C", "probe", 1, &(contender){"tripword", ours_probe, ours}, 1);
    row("C", "snapshot", 1, &(contender){"tripword", ours_snapshot, ours}, 1);
    row("C", "make and free a breaker", 1, &(contender){"tripword", ours_made, NULL}, 1);
    tripword_breaker_free(ours);
}

// Times a policy at 1 and 2 threads, beside a peer that has the same rule.
static void policy_rows(const char *what, tripword_policy *policy, loop_fn ours, loop_fn peer) {
    tripword_breaker *breaker = breaker_of(policy);
    _Alignas(128) windowed_breaker windowed = {0};
    mutex_breaker_init(&windowed.breaker, 1000, NULL);
    for (size_t threads = 1; threads <= 2; threads++) {
        versus(what, threads, ours, breaker, peer, &windowed);
    }
    tripword_breaker_free(breaker);
}

static void window_rows(const char *outcomes, double share) {
    char what[64];
    script_failures(share);
    snprintf(what, sizeof what, "time window, %s", outcomes);
    policy_rows(what, POLICY(RATE_RULE), ours_scripted, peer_by_time);
    snprintf(what, sizeof what, "count window, %s", outcomes);
    policy_rows(what, POLICY(RATE_RULE, "window_calls", "100"), ours_scripted, peer_by_calls);
}

static void limit_rows(void) {
    tripword_limit_keys *keys = tripword_limit_keys_new();
    must(tripword_limit_keys_set(keys, TRIPWORD_PRIORITY_DEFAULT, "max_requests", "1000"));
    tripword_limits *limits;
    must(tripword_limits_new("bench", keys, NULL, &limits));
    sem_t semaphore;
    sem_init(&semaphore, 0, 1000);
    contender both[] = {{"tripword", ours_slot, limits},
                        {"POSIX semaphore", peer_slot, &semaphore}};
    for (size_t threads = 1; threads <= 2; threads++) {
        row("C", "take and release a slot", threads, both, 2);
    }
    tripword_policy *policy = POLICY(NEVER_TRIPS);
    must(tripword_policy_set_limits(policy, limits));
    policy_rows("breaker with limits", policy, ours_healthy, peer_limited);
    tripword_limits_free(limits);
    tripword_limit_keys_free(keys);
}

// The peer's registry: a chained hash table under a read-write lock, which never evicts.
typedef struct entry {
    struct entry *next;
    char key[32];
    mutex_breaker breaker;
} entry;

enum { MAX_KEYS = 100000 };
static char keys[MAX_KEYS][32];
static entry **chains;
static size_t chain_mask;
static pthread_rwlock_t table_lock = PTHREAD_RWLOCK_INITIALIZER;

static entry **chain_of(const char *key) {
    uint64_t hash = 14695981039346656037u;
    for (; *key; key++) hash = (hash ^ (unsigned char)*key) * 1099511628211u;
    return &chains[(hash ^ hash >> 32) & chain_mask];
}

static void look_up_locked(const char *key) {
    entry **chain = chain_of(key);
    pthread_rwlock_rdlock(&table_lock);
    entry *found = *chain;
    while (strcmp(found->key, key) != 0) found = found->next;
    pthread_rwlock_unlock(&table_lock);
    locked(&found->breaker, BY_STREAK, false);
}

static void look_up(const tripword_registry *registry, const char *key) {
    tripword_breaker *breaker;
    must(tripword_registry_get(registry, key, &breaker));
    guarded(breaker, false);
    tripword_breaker_free(breaker);
}

LOOP(ours_registry, look_up(subject, keys[picks[i % SCRIPT_LENGTH]]))
LOOP(peer_registry, look_up_locked(keys[picks[i % SCRIPT_LENGTH]]))

static void registry_rows(uint32_t count) {
    tripword_registry *registry;
    must(tripword_registry_new(NULL, NULL, count, &registry));
    for (chain_mask = 1; chain_mask < 2 * count;) chain_mask = 2 * chain_mask + 1;
    chains = calloc(chain_mask + 1, sizeof *chains);
    entry *entries = calloc(count, sizeof *entries);
    for (uint32_t i = 0; i < count; i++) {
        snprintf(keys[i], sizeof keys[i], "host-%u.example", i);
        look_up(registry, strcpy(entries[i].key, keys[i]));
        mutex_breaker_init(&entries[i].breaker, 5, NULL);
        entries[i].next = *chain_of(keys[i]);
        *chain_of(keys[i]) = &entries[i];
    }
    for (size_t i = 0; i < SCRIPT_LENGTH; i++) picks[i] = (uint32_t)lrand48() % count;
    char what[64];
    snprintf(what, sizeof what, "registry lookup and call, %u keys", count);
    for (size_t threads = 1; threads <= 2; threads++) {
        versus(what, threads, ours_registry, registry, peer_registry, NULL);
    }
    tripword_registry_free(registry);
    free(entries);
    free(chains);
}

static void host_rows(const char *directory) {
    tripword_breaker *ours = breaker_of(POLICY("scope", "host", "store", directory));
    must(tripword_breaker_reset(ours));
    mutex_breaker *peer =
        mmap(NULL, sizeof *peer, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    pthread_mutexattr_t shared;
    pthread_mutexattr_init(&shared);
    pthread_mutexattr_setpshared(&shared, PTHREAD_PROCESS_SHARED);
    mutex_breaker_init(peer, 5, &shared);
    for (size_t threads = 1; threads <= 2; threads++) {
        versus("host scope, success", threads, ours_healthy, ours, peer_healthy, peer);
    }
    tripword_breaker_free(ours);
}

int main(int argc, char **argv) {
    if (argc < 2) return 2;
    row_filter = argv[2];
    must(tripword_set_log(TRIPWORD_LOG_OFF, NULL, NULL, NULL));
    streak_rows();
    rows_without_a_peer();
    window_rows("success", 0);
    window_rows("1% failures", 0.01);
    window_rows("30% failures", 0.3);
    policy_rows("slow_call, success", POLICY("slow_call", "1m"), ours_healthy, peer_timed);
    limit_rows();
    registry_rows(100);
    registry_rows(10000);
    registry_rows(MAX_KEYS);
    host_rows(argv[1]);
    const char *store = getenv("TRIPWORD_TEST_VALKEY");
    if (store) {
        policy_rows("fleet scope (the peer is local), success",
                    POLICY("scope", "fleet", "store", store, "store_timeout", "10s"), ours_healthy,
                    peer_healthy);
    }
    return 0;
}
