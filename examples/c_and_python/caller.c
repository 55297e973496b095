// Calls a supplier under a circuit that the whole machine shares, as caller.py does.
//
// usage: caller DIRECTORY
// Each line of input is one call: "up" if the supplier would answer, "down" if it would fail.

#include <stdio.h>
#include <string.h>
#include <tripword.h>

static const char *call(const tripword_breaker *supplier, bool up) {
    tripword_permit permit;
    tripword_rejection rejection;
    if (tripword_acquire(supplier, &permit, &rejection) != TRIPWORD_OK)
        return tripword_reason_name(rejection.reason);
    tripword_record(supplier, &permit, up ? TRIPWORD_SUCCESS : TRIPWORD_FAILURE);
    return up ? "answered" : "failed";
}

int main(int argc, char **argv) {
    if (argc != 2) {
        fputs("usage: caller DIRECTORY\n", stderr);
        return 2;
    }
    tripword_policy *policy = tripword_policy_new();
    tripword_breaker *supplier = NULL;
    bool failed = tripword_policy_set(policy, "consecutive_failures", "3") ||
                  tripword_policy_set(policy, "probes", "1") ||
                  tripword_policy_set(policy, "cool_down", "1s") ||
                  tripword_policy_set(policy, "scope", "host") ||
                  tripword_policy_set(policy, "store", argv[1]) ||
                  tripword_breaker_new("supplier", policy, &supplier);
    tripword_policy_free(policy);
    if (failed) {
        fprintf(stderr, "%s\n", tripword_last_error());
        return 1;
    }

    char line[64];
    while (fgets(line, sizeof line, stdin)) {
        puts(call(supplier, strncmp(line, "up", 2) == 0));
        fflush(stdout);
    }
    tripword_breaker_free(supplier);
    return 0;
}
