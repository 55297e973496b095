// The plain values of the C++ interface. Include <tripword.hpp>.
#ifndef TRIPWORD_TYPES_HPP
#define TRIPWORD_TYPES_HPP

#include <algorithm>
#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "../tripword.h"
#include "name.hpp"

namespace tripword {

using Duration = std::chrono::milliseconds;
using Time = std::chrono::time_point<std::chrono::system_clock, Duration>;

// Turns a rule off, or restores a key's default.
inline constexpr std::nullopt_t off = std::nullopt;

// tripword.h describes each of these enumerators.
enum class Outcome : tripword_outcome {
    success = TRIPWORD_SUCCESS,
    failure = TRIPWORD_FAILURE,
    ignored = TRIPWORD_IGNORED,
    abandoned = TRIPWORD_ABANDONED,
    throttled = TRIPWORD_THROTTLED,
};

enum class State : tripword_state {
    closed = TRIPWORD_CLOSED,
    open = TRIPWORD_OPEN,
    half_open = TRIPWORD_HALF_OPEN,
    forced_open = TRIPWORD_FORCED_OPEN,
    forced_closed = TRIPWORD_FORCED_CLOSED,
};

enum class Cause : tripword_cause {
    consecutive_failures = TRIPWORD_CAUSE_CONSECUTIVE_FAILURES,
    failure_count = TRIPWORD_CAUSE_FAILURE_COUNT,
    failure_rate = TRIPWORD_CAUSE_FAILURE_RATE,
    cool_down_elapsed = TRIPWORD_CAUSE_COOL_DOWN_ELAPSED,
    probe_failed = TRIPWORD_CAUSE_PROBE_FAILED,
    probes_succeeded = TRIPWORD_CAUSE_PROBES_SUCCEEDED,
    manual = TRIPWORD_CAUSE_MANUAL,
    peer = TRIPWORD_CAUSE_PEER,
    ejected = TRIPWORD_CAUSE_EJECTED,
    returned = TRIPWORD_CAUSE_RETURNED,
};

enum class Reason : tripword_reason {
    open = TRIPWORD_REASON_OPEN,
    probing = TRIPWORD_REASON_PROBING,
    forced_open = TRIPWORD_REASON_FORCED_OPEN,
    overloaded = TRIPWORD_REASON_OVERLOADED,
    no_endpoint = TRIPWORD_REASON_NO_ENDPOINT,
    unavailable = TRIPWORD_REASON_UNAVAILABLE,
    shed = TRIPWORD_REASON_SHED,
};

enum class Resource : tripword_resource {
    request = TRIPWORD_RESOURCE_REQUEST,
    pending = TRIPWORD_RESOURCE_PENDING,
    connection = TRIPWORD_RESOURCE_CONNECTION,
    connection_pool = TRIPWORD_RESOURCE_CONNECTION_POOL,
    retry = TRIPWORD_RESOURCE_RETRY,
    rate = TRIPWORD_RESOURCE_RATE,
};

enum class Priority : tripword_priority {
    default_ = TRIPWORD_PRIORITY_DEFAULT,
    high = TRIPWORD_PRIORITY_HIGH,
};

enum class Scope : tripword_scope {
    process = TRIPWORD_SCOPE_PROCESS,
    host = TRIPWORD_SCOPE_HOST,
    fleet = TRIPWORD_SCOPE_FLEET,
};

enum class PolicySource : tripword_policy_source {
    built_in = TRIPWORD_SOURCE_BUILT_IN,
    defaults = TRIPWORD_SOURCE_DEFAULTS,
    override = TRIPWORD_SOURCE_OVERRIDE,
};

namespace detail {

// Keeps the healthy path straight.
constexpr bool rarely(bool condition) noexcept { return __builtin_expect(condition, false); }

template <class Enum>
constexpr std::int32_t raw(Enum value) noexcept {
    return static_cast<std::int32_t>(value);
}

template <class T, class Raw>
std::optional<T> unless_none(Raw number) noexcept {
    return number < 0 ? std::nullopt : std::optional<T>(T(number));
}

inline std::int64_t or_none(std::optional<Duration> duration) noexcept {
    return duration ? duration->count() : TRIPWORD_NONE;
}

inline std::uint64_t at_least_zero(Duration duration) noexcept {
    return static_cast<std::uint64_t>(std::max(duration, Duration::zero()).count());
}

inline std::string_view view(tripword_text text) noexcept { return {text.data, text.length}; }

template <auto Free>
struct Deleter {
    template <class T>
    void operator()(T* owned) const noexcept {
        Free(owned);
    }
};

template <class T, auto Free>
using Owned = std::unique_ptr<T, Deleter<Free>>;

inline std::string take(char* string) {
    return string ? Owned<char, tripword_string_free>(string).get() : std::string();
}

}  // namespace detail

// The names that logs and metrics use.
inline const char* name(State of) noexcept { return tripword_state_name(detail::raw(of)); }
inline const char* name(Cause of) noexcept { return tripword_cause_name(detail::raw(of)); }
inline const char* name(Reason of) noexcept { return tripword_reason_name(detail::raw(of)); }
inline const char* name(Resource of) noexcept { return tripword_resource_name(detail::raw(of)); }
inline const char* name(Priority of) noexcept { return tripword_priority_name(detail::raw(of)); }
inline const char* name(Scope of) noexcept { return tripword_scope_name(detail::raw(of)); }
inline const char* name(PolicySource of) noexcept {
    return tripword_policy_source_name(detail::raw(of));
}

// An outcome, perhaps with the dependency's Retry-After and a label for the kind of failure. Both
// count only if the call failed or was throttled.
struct Verdict {
    Verdict(Outcome ended, std::optional<Duration> wait = std::nullopt) noexcept
        : outcome(ended), retry_after(wait) {}
    Verdict(Outcome ended, std::optional<Duration> wait, std::string kind) noexcept
        : outcome(ended), retry_after(wait), label(std::move(kind)) {}

    Outcome outcome;
    std::optional<Duration> retry_after;
    std::string label;
};

// A verdict with the outcome that http_outcome gives, and a label such as "HTTP 503".
struct HttpAnswer {
    explicit HttpAnswer(std::int64_t code, std::optional<Duration> wait = std::nullopt) noexcept
        : status(code), retry_after(wait) {}

    std::int64_t status;
    std::optional<Duration> retry_after;
};

// 408 and 5xx fail; 429 is throttled; 404, 409, 410 and 100 to 399 succeed; other 4xx are ignored.
// What is no status fails, like libcurl's 0 for no answer.
inline Outcome http_outcome(std::int64_t status) noexcept {
    return static_cast<Outcome>(tripword_http_outcome(status));
}

// The wait that a Retry-After header's value asks for, as seconds or as a date. It may be null.
inline std::optional<Duration> parse_retry_after(const char* header) noexcept {
    return detail::unless_none<Duration>(tripword_parse_retry_after(header));
}

// How one call is to be admitted.
class Attempt {
public:
    Attempt& priority(Priority of) noexcept { return raw_.priority = detail::raw(of), *this; }

    // A retry takes a retry slot as well as a request slot.
    Attempt& retry(bool is_retry = true) noexcept { return raw_.retry = is_retry, *this; }

    // The caller's own bound on waiting, if shorter than pending_timeout or store_timeout.
    Attempt& timeout(Duration at_most) noexcept {
        raw_.has_timeout = true;
        raw_.timeout_ms = detail::at_least_zero(at_most);
        return *this;
    }

    const tripword_attempt* c_attempt() const noexcept { return &raw_; }

private:
    tripword_attempt raw_{};
};

// The named breaker, or the named limits, did not let the call start.
struct Rejection {
    template <class... Borrowed>
    TRIPWORD_INLINE explicit Rejection(const tripword_rejection& raw, Borrowed... borrowed)
        : name(detail::view(raw.name), borrowed...),
          resource(static_cast<Resource>(raw.resource)),
          retry_after(std::in_place, raw.retry_after_ms),
          not_before(std::in_place, Duration(raw.not_before_ms)),
          reason(static_cast<Reason>(raw.reason)),
          label_(raw.label) {
        // Set and then cleared, since copying an optional that was just made stalls the processor.
        if (raw.resource < 0) resource.reset();
        if (raw.retry_after_ms < 0) retry_after.reset();
        if (raw.not_before_ms < 0) not_before.reset();
    }

    Rejection(const Rejection&) = default;
    Rejection& operator=(const Rejection&) = default;
    TRIPWORD_INLINE ~Rejection() = default;

    Name name;
    // The limit that was full.
    std::optional<Resource> resource;
    // How long to stay away, if that is known. A hint is not a reservation.
    std::optional<Duration> retry_after;
    std::optional<Time> not_before;
    // Not beside `resource`, or a compiler reads both at once, which stalls too.
    Reason reason;

    // The label of the failure that opened the circuit, or nothing. It is never freed.
    std::string_view label() const noexcept { return label_ ? label_ : ""; }

    std::string message() const {
        const tripword_rejection raw = c_rejection();
        char* words = nullptr;
        tripword_rejection_message(&raw, &words);
        return detail::take(words);
    }

    // It borrows `name`.
    tripword_rejection c_rejection() const noexcept {
        return {{name.data(), name.size()},
                detail::or_none(retry_after),
                not_before ? not_before->time_since_epoch().count() : TRIPWORD_NONE,
                detail::raw(reason),
                resource ? detail::raw(*resource) : TRIPWORD_RESOURCE_NONE,
                label_};
    }

private:
    const char* label_;
};

// One change of state.
struct Transition {
    explicit Transition(const tripword_transition& raw)
        : name(raw.name),
          message(raw.message),
          at(Duration(raw.at_ms)),
          old_state(static_cast<State>(raw.old_state)),
          new_state(static_cast<State>(raw.new_state)),
          cause(static_cast<Cause>(raw.cause)),
          failed_rounds(raw.failed_rounds),
          label(raw.label),
          peer(raw.peer) {}

    std::string name;
    // The line that is logged.
    std::string message;
    Time at;
    State old_state, new_state;
    Cause cause;
    // The rounds of probes that have failed in this outage: 0 on first opening, at most 15.
    std::uint32_t failed_rounds;
    // On opening, the label of the failure that did it.
    std::string label;
    // Fleet scope: the other replica whose trip this one has stopped for.
    std::string peer;
};

// A breaker's state and tallies: tripword_snapshot's counts, and typed forms of its other fields.
struct Snapshot : tripword_snapshot {
    explicit Snapshot(const tripword_snapshot& raw) noexcept
        : tripword_snapshot(raw),
          state(static_cast<State>(raw.state)),
          scope(static_cast<Scope>(raw.scope)),
          policy_source(static_cast<PolicySource>(raw.policy_source)),
          time_left(detail::unless_none<Duration>(raw.time_left_ms)),
          snapshot_age(detail::unless_none<Duration>(raw.snapshot_age_ms)),
          streak_threshold(detail::unless_none<std::uint32_t>(raw.streak_threshold)),
          learned_limit(detail::unless_none<double>(raw.learned_limit)),
          learned_rate(detail::unless_none<double>(raw.learned_rate)),
          last_failure(raw.last_failure) {}

    State state;
    Scope scope;
    PolicySource policy_source;
    std::optional<Duration> time_left, snapshot_age;
    std::optional<std::uint32_t> streak_threshold;
    std::optional<double> learned_limit, learned_rate;
    std::string_view last_failure;

    std::uint64_t rejected_for(Reason reason) const noexcept {
        return tripword_snapshot::rejected_for[detail::raw(reason)];
    }

    std::uint64_t transitions(State from, State to) const noexcept {
        return tripword_snapshot::transitions[detail::raw(from)][detail::raw(to)];
    }
};

// A clock for tests, which moves only when told to. Copies share one time.
class ManualClock {
public:
    // Its breakers draw their jitter and random hints from `seed`.
    explicit ManualClock(std::uint64_t seed = 0)
        : handle_(tripword_clock_new(seed), tripword_clock_free) {}

    void advance(Duration by) const noexcept {
        tripword_clock_advance(c_handle(), detail::at_least_zero(by));
    }

    Duration elapsed() const noexcept {
        std::int64_t ms = 0;
        tripword_clock_read(c_handle(), &ms, nullptr);
        return Duration(ms);
    }

    Time wall_time() const noexcept {
        std::int64_t ms = 0;
        tripword_clock_read(c_handle(), nullptr, &ms);
        return Time(Duration(ms));
    }

    const tripword_clock* c_handle() const noexcept { return handle_.get(); }

private:
    std::shared_ptr<tripword_clock> handle_;
};

}  // namespace tripword

#endif
