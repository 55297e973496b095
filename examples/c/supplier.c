// Guards stock lookups against a real HTTP supplier that works, hangs and recovers.
// Run it with `make example-c`.
#include <sys/time.h>
#include <tripword.h>

#include "http_supplier.h"

static struct sockaddr_in supplier_address;

typedef struct {
    const char *sku;
    // 0 if no answer came in time.
    int status;
    int stock;
} lookup;

// The guarded call: one HTTP request, with a timeout.
static tripword_outcome ask_supplier(void *user_data, tripword_permit *permit) {
    lookup *asked = user_data;
    char response[512] = "";
    struct timeval timeout = {.tv_usec = 250 * 1000};
    int connection = socket(AF_INET, SOCK_STREAM, 0);
    setsockopt(connection, SOL_SOCKET, SO_RCVTIMEO, &timeout, sizeof timeout);
    if (connect(connection, (struct sockaddr *)&supplier_address, sizeof supplier_address) == 0) {
        dprintf(connection, "GET /stock/%s HTTP/1.0\r\n\r\n", asked->sku);
        recv(connection, response, sizeof response - 1, MSG_WAITALL);
    }
    close(connection);
    const char *body = strstr(response, "\r\n\r\n");
    if (body) {
        sscanf(response, "HTTP/1.0 %d", &asked->status);
        asked->stock = atoi(body);
    }
    // Recording it here gives the failure a label, which rejections and the log then show.
    if (!body)
        tripword_record_labelled(permit->breaker, permit, TRIPWORD_FAILURE, "timeout",
                                 TRIPWORD_NONE);
    return tripword_http_outcome(asked->status);
}

static void must(tripword_status status) {
    if (status != TRIPWORD_OK) {
        fprintf(stderr, "%s\n", tripword_last_error());
        exit(1);
    }
}

// Prints what a caller sees. Only the supplier's own answer ever confirms availability.
static void look_up(const tripword_breaker *supplier, const char *sku) {
    lookup asked = {.sku = sku};
    tripword_rejection why;
    tripword_status status = tripword_call(supplier, ask_supplier, &asked, &why);
    if (status == TRIPWORD_REJECTED) {
        printf("  %-8s availability unknown: not asked (%s, try in %lld ms)\n", sku,
               tripword_reason_name(why.reason), (long long)why.retry_after_ms);
        return;
    }
    must(status);
    switch (asked.status) {
    case 200: printf("  %-8s confirmed: %d in stock\n", sku, asked.stock); break;
    case 404: printf("  %-8s confirmed: none in stock\n", sku); break;
    case 400:
        printf("  %-8s our request was malformed, which is not held against it\n", sku);
        break;
    default: printf("  %-8s availability unknown: the supplier did not answer\n", sku);
    }
}

static tripword_state state_of(const tripword_breaker *supplier) {
    tripword_state state;
    must(tripword_breaker_state(supplier, &state));
    return state;
}

static void wait_out_the_cool_down(const tripword_breaker *supplier) {
    while (state_of(supplier) == TRIPWORD_OPEN) usleep(10 * 1000);
}

static void print_transition(void *user_data, const tripword_transition *transition) {
    (void)user_data;
    printf("  * %s\n", transition->message);
}

int main(void) {
    supplier_address = start_supplier();

    tripword_policy *policy = tripword_policy_new();
    must(tripword_policy_set(policy, "consecutive_failures", "5"));
    must(tripword_policy_set(policy, "cool_down", "1s"));
    must(tripword_policy_set(policy, "probes", "2"));
    tripword_breaker *supplier;
    must(tripword_breaker_new("supplier", policy, &supplier));
    tripword_policy_free(policy);
    // The listener prints every transition, so the log on standard error need not.
    must(tripword_breaker_on_transition(supplier, print_transition, NULL, NULL));
    must(tripword_set_log(TRIPWORD_LOG_ERROR, NULL, NULL, NULL));

    puts("The supplier works.");
    look_up(supplier, "kettle");
    look_up(supplier, "unicorn");
    look_up(supplier, "");
    printf("  It saw %d of 3 lookups.\n", take_supplier_requests());

    puts("The supplier hangs.");
    set_supplier_health(HANGING);
    for (int i = 0; i < 9; i++) look_up(supplier, "kettle");
    printf("  It saw %d of 9 lookups.\n", take_supplier_requests());

    puts("The cool-down passes, and it still hangs.");
    wait_out_the_cool_down(supplier);
    for (int i = 0; i < 3; i++) look_up(supplier, "kettle");
    printf("  It saw %d of 3 lookups.\n", take_supplier_requests());

    puts("The supplier recovers.");
    set_supplier_health(HEALTHY);
    while (state_of(supplier) != TRIPWORD_CLOSED) {
        wait_out_the_cool_down(supplier);
        look_up(supplier, "kettle");
    }

    tripword_breaker_free(supplier);
    return 0;
}
