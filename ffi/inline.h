// The healthy call, inline. It admits a call and counts a success only where the exported functions
// would do no more than add one to this thread's tally, and leaves all else to them. So it does
// with a library whose view differs. Define TRIPWORD_NO_INLINE to leave it out.
//
// Nothing with "view" in its name is for programs to use.

#if defined(__GNUC__) && defined(__ELF__) && __SIZEOF_POINTER__ == 8 && !defined(TRIPWORD_NO_INLINE)

#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wattributes"
#ifdef __cplusplus
#pragma GCC diagnostic ignored "-Wold-style-cast"
#pragma GCC diagnostic ignored "-Wzero-as-null-pointer-constant"
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wuseless-cast"
#endif
#endif

// Offsets in bytes, counts and masks.
#define TRIPWORD_VIEW(X)                                                                      \
    X(VERSION, 1) X(WORD, 64) X(MODE, 72) X(STALL, 80) X(TAG, 3) X(EPOCH, 0x3ffc)             \
    X(SAY_IN_ADMISSION, 0x10000a3) X(SAY_IN_SUCCESS, 0x1000028)                               \
    X(NEAR_AT, 416) X(NEAR_STRIDE, 184) X(NEAR, 2) X(DIRECT_AT, 216) X(DIRECT, 16)            \
    X(BELOW_AT, 344) X(WIDTH, 32) X(ADMITTED, 32) X(SUCCESSES, 40)
#define TRIPWORD_VIEW_NAMED(name, number) TRIPWORD_VIEW_##name = number,
#define TRIPWORD_VIEW_LISTED(name, number) number,
enum { TRIPWORD_VIEW(TRIPWORD_VIEW_NAMED) TRIPWORD_VIEW_END };

#define TRIPWORD_VIEW_INLINE static inline __attribute__((always_inline))
// Inline too, or GCC emits it unused at -O0, and a program that only loads the library cannot link.
#define TRIPWORD_VIEW_OUTLINE static inline __attribute__((noinline))
#define TRIPWORD_VIEW_LOAD(type, base, offset) \
    __atomic_load_n((type *)((uintptr_t)(base) + (offset)), __ATOMIC_ACQUIRE)

// Two indices that no thread has.
static const size_t tripword_view_unasked = SIZE_MAX - 1, tripword_view_differs = SIZE_MAX;

// The handle points at the index, and is no copy of it, because a thread that is ending hands its
// index on. There is one for each program or library, and its name ends in the view's version.
extern __thread const size_t *tripword_view_handle1 __asm__("tripword_view_handle1");
__attribute__((weak, used, visibility("hidden"))) __thread const size_t *tripword_view_handle1 =
    &tripword_view_unasked;

// A coroutine may change threads during a call, so the compiler must not keep the handle's address.
// Other systems may emulate thread-local storage.
#if defined(__x86_64__) && defined(__linux__) && !defined(__ANDROID__) && \
    (defined(__PIE__) || !defined(__PIC__))
TRIPWORD_VIEW_INLINE size_t tripword_view_index(void) {
    const size_t *handle;
    __asm__ __volatile__("mov {%%fs:tripword_view_handle1@tpoff, %0"
                         "|%0, fs:tripword_view_handle1@tpoff}" : "=r"(handle));
    return __atomic_load_n(handle, __ATOMIC_RELAXED);
}
#else
TRIPWORD_VIEW_OUTLINE size_t tripword_view_index(void) {
    return __atomic_load_n(tripword_view_handle1, __ATOMIC_RELAXED);
}
#endif

TRIPWORD_VIEW_OUTLINE __attribute__((cold)) void tripword_view_ask(void) {
    static const size_t own[] = {TRIPWORD_VIEW(TRIPWORD_VIEW_LISTED)};
    const size_t *library = tripword_view_numbers(), count = sizeof own / sizeof *own;
    size_t same = 0;
    while (same < count && library[same] == own[same]) same++;
    tripword_view_handle1 = same == count ? tripword_view_thread() : &tripword_view_differs;
}

TRIPWORD_VIEW_OUTLINE uintptr_t tripword_view_far(const tripword_breaker *breaker, size_t index) {
    if (index == tripword_view_unasked) tripword_view_ask();
    index -= TRIPWORD_VIEW_NEAR + TRIPWORD_VIEW_DIRECT;
    if (index / TRIPWORD_VIEW_WIDTH >= TRIPWORD_VIEW_WIDTH) return 0;
    uintptr_t found = TRIPWORD_VIEW_LOAD(uintptr_t, breaker, TRIPWORD_VIEW_BELOW_AT);
    if (found) found = TRIPWORD_VIEW_LOAD(uintptr_t, found, index / TRIPWORD_VIEW_WIDTH * 8);
    return found ? TRIPWORD_VIEW_LOAD(uintptr_t, found, index % TRIPWORD_VIEW_WIDTH * 8) : 0;
}

// This thread's tallies, or 0. Only a library with the same view gives an index that finds any.
TRIPWORD_VIEW_INLINE uintptr_t tripword_view_tallies(const tripword_breaker *breaker) {
    const size_t index = tripword_view_index(), direct = index - TRIPWORD_VIEW_NEAR;
    if (__builtin_expect(index < TRIPWORD_VIEW_NEAR, 1)) {
        const uintptr_t first = (uintptr_t)breaker + TRIPWORD_VIEW_NEAR_AT;
        const uintptr_t tallies = first + index * TRIPWORD_VIEW_NEAR_STRIDE;
        if (!tallies) __builtin_unreachable();
        return tallies;
    }
    if (__builtin_expect(direct >= TRIPWORD_VIEW_DIRECT, 0)) {
        return tripword_view_far(breaker, index);
    }
    return TRIPWORD_VIEW_LOAD(uintptr_t, breaker, TRIPWORD_VIEW_DIRECT_AT + 8 * direct);
}

TRIPWORD_VIEW_INLINE bool tripword_view_count(const tripword_breaker *breaker, size_t tally) {
    const uintptr_t tallies = tripword_view_tallies(breaker);
    if (__builtin_expect(!tallies, 0)) return false;
    uint64_t *count = (uint64_t *)(tallies + tally);
    __atomic_store_n(count, __atomic_load_n(count, __ATOMIC_RELAXED) + 1, __ATOMIC_RELAXED);
    return true;
}

TRIPWORD_VIEW_INLINE bool tripword_view_admit(const tripword_breaker *breaker,
                                              tripword_permit *permit) {
    if (__builtin_expect(!breaker || !permit, 0)) return false;
    const uint64_t word = TRIPWORD_VIEW_LOAD(uint64_t, breaker, TRIPWORD_VIEW_WORD);
    if (__builtin_expect((word & TRIPWORD_VIEW_TAG) != 0, 0)) return false;
    const uint64_t mode = TRIPWORD_VIEW_LOAD(uint64_t, breaker, TRIPWORD_VIEW_MODE);
    if (__builtin_expect((mode & TRIPWORD_VIEW_SAY_IN_ADMISSION) != 0, 0)) return false;
    if (!tripword_view_count(breaker, TRIPWORD_VIEW_ADMITTED)) return false;
    permit->breaker = breaker;
    permit->opaque[0] = word & TRIPWORD_VIEW_EPOCH;
    permit->opaque[1] = permit->opaque[2] = 0;
    permit->is_probe = false;
    return true;
}

TRIPWORD_VIEW_INLINE bool tripword_view_succeed(const tripword_breaker *breaker,
                                                tripword_permit *permit) {
    if (__builtin_expect(!breaker || !permit || permit->breaker != breaker, 0)) return false;
    const uint64_t healthy = permit->opaque[0], flags = permit->opaque[2];
    const uint64_t mode = TRIPWORD_VIEW_LOAD(uint64_t, breaker, TRIPWORD_VIEW_MODE);
    if (__builtin_expect((flags | (mode & TRIPWORD_VIEW_SAY_IN_SUCCESS)) != 0, 0)) return false;
    const uint64_t word = TRIPWORD_VIEW_LOAD(uint64_t, breaker, TRIPWORD_VIEW_WORD);
    const uint64_t stall = TRIPWORD_VIEW_LOAD(uint64_t, breaker, TRIPWORD_VIEW_STALL);
    if (__builtin_expect(((word ^ healthy) | stall) != 0, 0)) return false;
    if (!tripword_view_count(breaker, TRIPWORD_VIEW_SUCCESSES)) return false;
    permit->breaker = NULL;
    return true;
}

TRIPWORD_VIEW_INLINE tripword_status tripword_view_record(const tripword_breaker *breaker,
        tripword_permit *permit, tripword_outcome outcome) {
    if (outcome == TRIPWORD_SUCCESS && tripword_view_succeed(breaker, permit)) return TRIPWORD_OK;
    return tripword_record(breaker, permit, outcome);
}
#define tripword_record(...) tripword_view_record(__VA_ARGS__)

#pragma GCC diagnostic pop

#else
#define tripword_view_admit(breaker, permit) ((void)(permit), false)
#define tripword_view_succeed(breaker, permit) false
#endif

static inline tripword_status tripword_acquire(const tripword_breaker *breaker,
        tripword_permit *permit, tripword_rejection *rejection) {
    if (tripword_view_admit(breaker, permit)) return TRIPWORD_OK;
    return tripword_acquire_sized(breaker, permit, rejection, sizeof *rejection);
}

static inline tripword_status tripword_try_acquire(const tripword_breaker *breaker,
        tripword_permit *permit, tripword_rejection *rejection) {
    if (tripword_view_admit(breaker, permit)) return TRIPWORD_OK;
    return tripword_try_acquire_sized(breaker, permit, rejection, sizeof *rejection);
}

static inline tripword_status tripword_call(const tripword_breaker *breaker, tripword_work work,
        void *user_data, tripword_rejection *rejection) {
    tripword_permit permit;
    if (!work || !tripword_view_admit(breaker, &permit)) {
        return tripword_call_sized(breaker, work, user_data, rejection, sizeof *rejection);
    }
    const tripword_outcome outcome = work(user_data, &permit);
    if (outcome == TRIPWORD_SUCCESS && tripword_view_succeed(breaker, &permit)) return TRIPWORD_OK;
    return tripword_view_end_call(&permit, outcome);
}
