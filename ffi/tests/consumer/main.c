#include <stdio.h>
#include <tripword.h>

int main(void) {
    tripword_breaker *supplier;
    if (tripword_breaker_new("supplier", NULL, &supplier) != TRIPWORD_OK) return 1;
    tripword_permit permit;
    int calls = 0;
    for (; calls < 10 && tripword_acquire(supplier, &permit, NULL) == TRIPWORD_OK; calls++) {
        tripword_record(supplier, &permit, TRIPWORD_FAILURE);
    }
    tripword_breaker_free(supplier);
    printf("%s opened after %d calls\n", tripword_version(), calls);
    return 0;
}
