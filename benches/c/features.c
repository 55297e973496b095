// Pools, learners, shared limits and waits through the C API, beside plain C with locks.
// Usage: features HOST_DIRECTORY [ROW_FILTER]. With TRIPWORD_TEST_VALKEY set, it times a fleet's
// limits too.
#include <semaphore.h>
#include <sys/sem.h>

#include "mutex_breaker.h"
#include "steps.h"

// The peer of a pool: under one mutex, the less loaded of two random endpoints, by calls in flight
// and mean latency. Each has a mutex breaker.
typedef struct {
    pthread_mutex_t lock;
    uint64_t random;
    size_t count;
    struct endpoint {
        mutex_breaker breaker;
        double latency, in_flight;
    } endpoints[1000];
} balancer;

static inline struct endpoint *any_endpoint(balancer *self) {
    self->random = self->random * 6364136223846793005u + 1;
    return &self->endpoints[(self->random >> 32) * self->count >> 32];
}

static inline void balance(balancer *self) {
    pthread_mutex_lock(&self->lock);
    struct endpoint *one = any_endpoint(self), *other = any_endpoint(self);
    if (other->latency * (other->in_flight + 1) < one->latency * (one->in_flight + 1)) one = other;
    one->in_flight++;
    pthread_mutex_unlock(&self->lock);
    if (!mutex_breaker_admit(&one->breaker, BY_STREAK)) abort();
    double began = now_ns(), took = now_ns() - began;
    mutex_breaker_record(&one->breaker, BY_STREAK, false);
    pthread_mutex_lock(&self->lock);
    one->in_flight--;
    one->latency += (took - one->latency) / 8;
    pthread_mutex_unlock(&self->lock);
}

// The peer of a watched call: a mutex breaker with a limit, which times the call.
static inline void time_within_limit(mutex_breaker *breaker) {
    if (!mutex_breaker_admit(breaker, WITH_LIMIT)) abort();
    double began = now_ns();
    mutex_breaker_record(breaker, WITH_LIMIT, now_ns() - began > 60e9);
}

static inline void call_locked(mutex_breaker *breaker, bool failed) {
    if (!mutex_breaker_admit(breaker, BY_STREAK)) abort();
    mutex_breaker_record(breaker, BY_STREAK, failed);
}

// The peer of the learned pace: one call a millisecond.
typedef struct {
    pthread_mutex_t lock;
    double next;
} pacer;

static inline void pace(pacer *self) {
    double now = now_ns();
    pthread_mutex_lock(&self->lock);
    if (now >= self->next) self->next = now + 1e6;
    pthread_mutex_unlock(&self->lock);
}

// Like a host's limits, it takes back what a dead process held.
static inline void add_to_sysv(const int *id, short slots) {
    if (semop(*id, &(struct sembuf){.sem_op = slots, .sem_flg = SEM_UNDO}, 1)) abort();
}

static tripword_outcome answer(void *user_data, tripword_text endpoint, tripword_permit *permit) {
    (void)user_data, (void)permit, use(endpoint.length);
    return TRIPWORD_SUCCESS;
}

#define LOOP(name, ...)                                            \
    static void name(void *subject, size_t offset, size_t calls) { \
        for ((void)offset; calls > 0; calls--) {                   \
            __VA_ARGS__;                                           \
        }                                                          \
    }

LOOP(ours_pool, call_endpoint(subject))
LOOP(ours_pool_call, must(tripword_pool_call(subject, answer, NULL, NULL)))
LOOP(ours_call, succeed(subject))
LOOP(ours_throttled, throttle_then_succeed(subject))
LOOP(ours_shed, try_over_quota(subject))
LOOP(ours_slot, hold_slot(subject))
LOOP(ours_wait, await_free_slot(subject))
LOOP(peer_pool, balance(subject))
LOOP(peer_watched, time_within_limit(subject))
LOOP(peer_throttled, call_locked(subject, true); call_locked(subject, false))
LOOP(peer_shed, pace(subject))
LOOP(peer_slot, if (sem_wait(subject) || sem_post(subject)) abort())
LOOP(peer_host_slot, add_to_sysv(subject, -1); add_to_sysv(subject, 1))

static void versus(const char *what, loop_fn ours, void *subject, contender peer) {
    const contender both[] = {{"tripword", ours, subject}, peer};
    for (size_t threads = 1; threads <= 2; threads++) row("C", what, threads, both, 2);
}

static void pool_rows(size_t count) {
    static balancer peer = {.lock = PTHREAD_MUTEX_INITIALIZER};
    peer.count = count;
    for (size_t i = 0; i < count; i++) mutex_breaker_init(&peer.endpoints[i].breaker, 5, NULL);
    const contender balanced = {"pthread mutex", peer_pool, &peer};
    tripword_pool *pool = pool_of(count);
    char what[64];
    snprintf(what, sizeof what, "pool, pick and outcome, %zu endpoints", count);
    versus(what, ours_pool, pool, balanced);
    snprintf(what, sizeof what, "tripword_pool_call, %zu endpoints", count);
    versus(what, ours_pool_call, pool, balanced);
    tripword_pool_free(pool);
}

static void breaker_rows(const char *what, loop_fn ours, tripword_breaker *breaker, loop_fn peer,
                         void *peer_subject) {
    versus(what, ours, breaker, (contender){"pthread mutex", peer, peer_subject});
    tripword_breaker_free(breaker);
}

static void limit_rows(const char *what, loop_fn ours, tripword_limits *limits, contender peer) {
    versus(what, ours, limits, peer);
    tripword_limits_free(limits);
}

int main(int argc, char **argv) {
    if (argc < 2) return 2;
    row_filter = argv[2];
    must(tripword_set_log(TRIPWORD_LOG_OFF, NULL, NULL, NULL));
    pool_rows(10);
    pool_rows(1000);

    _Alignas(128) mutex_breaker locked;
    mutex_breaker_init(&locked, 1000, NULL);
    pacer paced = {.lock = PTHREAD_MUTEX_INITIALIZER};
    breaker_rows("watched call", ours_call, watched_breaker(), peer_watched, &locked);
    breaker_rows("a throttle and a success, fixed policy", ours_throttled, fixed_breaker(),
                 peer_throttled, &locked);
    breaker_rows("shed by the learned pace", ours_shed, paced_breaker(), peer_shed, &paced);

    sem_t semaphore;
    sem_init(&semaphore, 0, 1000);
    const contender local = {"POSIX semaphore", peer_slot, &semaphore};
    limit_rows("a wait for a free slot", ours_wait, limits_in("process", NULL), local);
    const char *store = getenv("TRIPWORD_TEST_VALKEY");
    if (store) {
        limit_rows("a slot of a fleet's limits (the peer is local)", ours_slot,
                   limits_in("fleet", store), local);
    }

    int id = semget(IPC_PRIVATE, 1, 0600);
    if (id < 0 || semctl(id, 0, SETVAL, 1000)) abort();
    limit_rows("a slot of a host's limits", ours_slot, limits_in("host", argv[1]),
               (contender){"SysV semaphore", peer_host_slot, &id});
    return semctl(id, 0, IPC_RMID);
}
