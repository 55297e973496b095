// Postponing durable work.
#include "fixture.h"

TEST(a_job_is_deferred_to_the_later_time_until_its_lifetime_is_spent) {
    fixture *f = start(NO_PAIRS);
    trip(f->breaker);
    int64_t now = f->events[0].at_ms, lifetime = 25 * SECOND;
    tripword_rejection why = refuse(f->breaker);
    tripword_deferral job, read;
    OK(tripword_defer(NULL, &why, now + SECOND, lifetime, now, &job));
    CHECK(job.due_ms == now + COOL_DOWN && job.reason == TRIPWORD_REASON_OPEN && job.count == 1);
    OK(tripword_defer(job.json, &why, now + 20 * SECOND, lifetime, now + 1, &job));
    CHECK(job.due_ms == now + 20 * SECOND && job.first_deferred_ms == now && job.count == 2);
    OK(tripword_defer(job.json, &why, now + 99 * SECOND, lifetime, now + 2, &job));
    OK(tripword_deferral_from_json(job.json, &read));
    CHECK(read.due_ms == now + lifetime && strcmp(read.json, job.json) == 0);
    CHECK_ERROR(tripword_defer(job.json, &why, TRIPWORD_NONE, lifetime, now + lifetime, &job),
                TRIPWORD_DEFERRAL_EXHAUSTED, "circuit_deferral_exhausted");
    stop(f);
}

TEST(a_rejection_without_a_hint_still_defers_and_bad_input_does_not) {
    fixture *f = start(NO_PAIRS);
    OK(tripword_breaker_force_open(f->breaker));
    tripword_rejection why = refuse(f->breaker);
    tripword_deferral job;
    OK(tripword_defer(NULL, &why, TRIPWORD_NONE, 3600 * SECOND, TRIPWORD_NONE, &job));
    CHECK(job.reason == TRIPWORD_REASON_FORCED_OPEN &&
          job.due_ms >= job.first_deferred_ms + 5 * SECOND);
    OK(tripword_defer(NULL, &why, INT64_MAX, INT64_MAX, 250000000000000, &job));
    CHECK_ERROR(tripword_defer("{}", &why, 0, 1, 0, &job), TRIPWORD_ERROR_ARGUMENT,
                "not a deferral");
    CHECK_ERROR(tripword_defer(NULL, &why, 0, TRIPWORD_NONE, 0, &job), TRIPWORD_ERROR_ARGUMENT,
                "max_deferral_ms");
    CHECK_ERROR(tripword_defer(NULL, NULL, 0, 1, 0, &job), TRIPWORD_ERROR_ARGUMENT, "NULL");
    CHECK_ERROR(tripword_defer(NULL, &why, 0, 1, 0, NULL), TRIPWORD_ERROR_ARGUMENT, "NULL");
    CHECK_ERROR(tripword_deferral_from_json(NULL, &job), TRIPWORD_ERROR_ARGUMENT, "NULL");
    OK(tripword_breaker_flush(f->breaker));
    stop(f);
}
