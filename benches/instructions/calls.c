// Plays the cases that count.py writes to standard input.

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tripword.h>
#include <unistd.h>

static tripword_outcome outcome_of(char step) {
    return step == 's' ? TRIPWORD_SUCCESS : TRIPWORD_FAILURE;
}

static tripword_outcome answer(void *step, tripword_permit *permit) {
    (void)permit;
    return outcome_of(*(char *)step);
}

static void by_call(tripword_breaker *breaker, char *script) {
    tripword_rejection why;
    for (; *script; script++) tripword_call(breaker, answer, script, &why);
}

static void by_permit(tripword_breaker *breaker, char *script) {
    tripword_permit permit;
    tripword_rejection why;
    for (; *script; script++) {
        if (tripword_acquire(breaker, &permit, &why) == TRIPWORD_OK) {
            tripword_record(breaker, &permit, outcome_of(*script));
        }
    }
}

int main(void) {
    char *line = NULL;
    size_t capacity = 0;
    while (getline(&line, &capacity, stdin) > 0) {
        const char *interface = strtok(line, " "), *streak = strtok(NULL, " ");
        char *scripts[3];
        for (int i = 0; i < 3; i++) scripts[i] = strtok(NULL, " \n");
        void (*play)(tripword_breaker *, char *) = strcmp(interface, "call") ? by_permit : by_call;

        tripword_policy *policy = tripword_policy_new();
        tripword_breaker *breaker;
        if (tripword_policy_set(policy, "cool_down", "3600s") ||
            (strcmp(streak, "default") &&
             tripword_policy_set(policy, "consecutive_failures", streak)) ||
            tripword_breaker_new("counted", policy, &breaker)) {
            fprintf(stderr, "%s\n", tripword_last_error());
            return 1;
        }
        for (int i = 0; i < 3; i++) {
            play(breaker, scripts[i]);
            getppid();
        }
        tripword_state state;
        tripword_breaker_state(breaker, &state);
        puts(tripword_state_name(state));
        tripword_breaker_free(breaker);
        tripword_policy_free(policy);
    }
    free(line);
}
