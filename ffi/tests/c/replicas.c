// What a fleet's replica is told of its peers and its store. As in fleet.c, each is a process.
#include "fixture.h"

static fixture *join_as(const char *circuit, const char *replica) {
    const char *url = getenv("TRIPWORD_TEST_VALKEY");
    CHECK(url && "run this under scripts/with-servers");
    return start_named(circuit, policy_of(PAIRS("scope", "fleet", "store", url, "replica", replica,
                                                "store_timeout", "1m", "cool_down", "1h")));
}

static void trip_the_fleet(void *circuit) {
    trip(join_as(circuit, "sick")->breaker);
    OK(tripword_flush_all());
}

static void hear_the_peer(void *heard, const tripword_transition *transition) {
    if (strcmp(transition->peer, "sick") == 0) *(atomic_bool *)heard = true;
}

static void hear_of_the_trip(void *circuit) {
    int go[2];
    CHECK_EQ(pipe(go), 0);
    const pid_t sick = fork();
    if (sick == 0) {
        close(go[1]);
        CHECK_EQ(read(go[0], &(char){0}, 1), 1);
        trip_the_fleet(circuit);
        _exit(0);
    }
    fixture *f = join_as(circuit, "idle");
    static atomic_bool heard;
    OK(tripword_breaker_on_transition(f->breaker, hear_the_peer, &heard, NULL));
    OK(tripword_breaker_flush(f->breaker));
    CHECK_EQ(write(go[1], "", 1), 1);
    join_child(sick);
    OK(tripword_breaker_flush(f->breaker));
    EVENTUALLY(heard);
    const tripword_snapshot seen = snapshot_of(f->breaker);
    CHECK(seen.state == TRIPWORD_OPEN && !seen.isolated && !seen.store_outage);
}

TEST(fleet_transitions_name_the_replica_that_tripped) {
    join_child(fork_child(hear_of_the_trip, (void *)temporary_directory()));
}

static void go_on_without_a_store(void *directory) {
    char url[512];
    snprintf(url, sizeof url, "unix://%s/no-server", (const char *)directory);
    fixture *f = start_named("supplier", policy_of(PAIRS("scope", "fleet", "store", url,
                                                         "on_store_outage", "local")));
    report(f->breaker, TRIPWORD_SUCCESS, 1);
    EVENTUALLY(snapshot_of(f->breaker).store_outage);
    trip(f->breaker);
}

TEST(fleet_replicas_may_go_on_alone_in_a_store_outage) {
    join_child(fork_child(go_on_without_a_store, (void *)temporary_directory()));
}
