// The breaker. Include <tripword.hpp>.
#ifndef TRIPWORD_BREAKER_HPP
#define TRIPWORD_BREAKER_HPP

#include <cxxabi.h>

#include "permit.hpp"
#include "policy.hpp"

namespace tripword {
namespace detail {

template <class Work>
using Returned = std::decay_t<decltype(std::declval<Permit&>().run(std::declval<Work>()))>;

// The default classifier: whatever returns has succeeded.
struct Succeeds {
    template <class... Value>
    Outcome operator()(const Value&...) const noexcept {
        return Outcome::success;
    }
};

template <class Keeps, class Work, class Classify>
TRIPWORD_INLINE inline Returned<Work>
run_and_record(BasicPermit<Keeps>& permit, Work&& work, Classify& classify) {
    if constexpr (std::is_void_v<Returned<Work>>) {
        permit.run(std::forward<Work>(work));
        permit.record(std::invoke(classify));
    } else {
        Returned<Work> value = permit.run(std::forward<Work>(work));
        permit.record(std::invoke(classify, std::as_const(value)));
        return value;
    }
}

// Fails the call, with the class of the exception that is being handled as its label.
template <class Keeps>
[[gnu::cold]] void fail_by_exception(BasicPermit<Keeps>& permit) noexcept {
    // What has no class is a thread's cancellation.
    if (!std::current_exception()) return permit.abandon();
    const char* const mangled = abi::__cxa_current_exception_type()->name();
    char* const readable = abi::__cxa_demangle(mangled, nullptr, nullptr, nullptr);
    permit.failure(readable ? readable : mangled);
    std::free(readable);
}

template <class Keeps, class Work, class Classify>
TRIPWORD_INLINE inline Returned<Work>
guarded(BasicPermit<Keeps>& permit, Work&& work, Classify& classify) {
#ifdef __cpp_exceptions
    try {
        return run_and_record(permit, std::forward<Work>(work), classify);
    } catch (const Rejected&) {
        permit.ignore();
        throw;
    } catch (...) {
        fail_by_exception(permit);
        throw;
    }
#else
    return run_and_record(permit, std::forward<Work>(work), classify);
#endif
}

template <class Keeps, class Work, class Classify>
TRIPWORD_INLINE inline Result<Returned<Work>, Rejection>
result_of(BasicPermit<Keeps>& permit, Work&& work, Classify& classify) {
    if (rarely(permit.is_rejected())) return {std::in_place, permit.c_rejection()};
    if constexpr (std::is_void_v<Returned<Work>>) {
        guarded(permit, std::forward<Work>(work), classify);
        return std::monostate();
    } else {
        return guarded(permit, std::forward<Work>(work), classify);
    }
}

}  // namespace detail

// A circuit breaker for one dependency. Copies share it.
class Breaker {
public:
    static Result<Breaker> create(const Text& called, const Policy& policy = {}) {
        const auto raw = policy.to_c();
        if (!raw) return raw.error();
        const auto make = [&](const char* text, tripword_breaker** out) {
            return tripword_breaker_new(text, raw->get(), out);
        };
        return detail::fetch<tripword_breaker>("name", called, make, adopt);
    }

    explicit Breaker(const Text& called, const Policy& policy = {})
        : Breaker(create(called, policy).value()) {}

    Breaker(const Breaker& other) noexcept : handle_(tripword_breaker_clone(other.c_handle())) {}
    Breaker(Breaker&&) noexcept = default;
    Breaker& operator=(Breaker other) noexcept { return handle_.swap(other.handle_), *this; }

    // Takes over a handle of the C API.
    static Breaker adopt(tripword_breaker* handle) noexcept {
        return Breaker(detail::BreakerHandle(handle));
    }
    const tripword_breaker* c_handle() const noexcept { return handle_.get(); }

    // Admits a call or rejects it. It blocks only for a turn in the limits' pending queue or in an
    // adaptive policy's pace or ramp, or for fresh state from a fleet's store. On a temporary, the
    // permit keeps the breaker alive.
    TRIPWORD_INLINE Permit acquire() const& { return admit<tripword_acquire>(detail::Borrowed()); }
    OwnedPermit acquire() const&& { return admit<tripword_acquire>(share()); }
    Permit acquire(const Attempt& how) const& {
        return admit<tripword_acquire_with>(detail::Borrowed(), how.c_attempt());
    }
    OwnedPermit acquire(const Attempt& how) const&& {
        return admit<tripword_acquire_with>(share(), how.c_attempt());
    }

    // acquire() that never waits.
    TRIPWORD_INLINE Permit try_acquire() const& {
        return admit<tripword_try_acquire>(detail::Borrowed());
    }
    OwnedPermit try_acquire() const&& { return admit<tripword_try_acquire>(share()); }
    Permit try_acquire(const Attempt& how) const& {
        return admit<tripword_try_acquire_with>(detail::Borrowed(), how.c_attempt());
    }
    OwnedPermit try_acquire(const Attempt& how) const&& {
        return admit<tripword_try_acquire_with>(share(), how.c_attempt());
    }

    // acquire() for an event loop: see Wait.
    template <class Wake>
    Wait<OwnedPermit> acquire_async(Wake wake, const Attempt& how = {}) const {
        return {std::move(wake), tripword_acquire_async, c_handle(), how.c_attempt()};
    }

    // Guards `work`, which is never repeated: it succeeds if it returns, and fails if it throws.
    // It may take the Permit as its argument, and report for itself.
    template <class Work>
    TRIPWORD_INLINE Result<detail::Returned<Work>, Rejection> call(Work&& work) const {
        return call_with(std::forward<Work>(work), detail::Succeeds());
    }

    // Gives `fallback(rejection)` if this breaker rejects the call. A failure reaches the caller.
    template <class Work, class Fallback>
    TRIPWORD_INLINE detail::Returned<Work> call(Work&& work, Fallback&& fallback) const {
        return call_with(std::forward<Work>(work), detail::Succeeds(),
                         std::forward<Fallback>(fallback));
    }

    // call(), where `classify` turns the returned value into an Outcome, a Verdict or an
    // HttpAnswer.
    template <class Work, class Classify>
    TRIPWORD_INLINE Result<detail::Returned<Work>, Rejection> call_with(
        Work&& work, Classify&& classify) const {
        Call made(*this);
        return detail::result_of(made.permit, std::forward<Work>(work), classify);
    }

    template <class Work, class Classify, class Fallback>
    TRIPWORD_INLINE detail::Returned<Work> call_with(Work&& work, Classify&& classify,
                                                     Fallback&& fallback) const {
        Call made(*this);
        if (detail::rarely(made.permit.is_rejected())) {
            return std::invoke(std::forward<Fallback>(fallback),
                               Rejection(made.permit.c_rejection(), detail::Borrowed()));
        }
        return detail::guarded(made.permit, std::forward<Work>(work), classify);
    }

    std::string_view name() const noexcept {
        return detail::view(tripword_breaker_name(c_handle()));
    }

    // What the next caller will meet. It reads half-open as soon as the cool-down is over.
    State state() const {
        tripword_state raw;
        detail::expect(tripword_breaker_state(c_handle(), &raw));
        return static_cast<State>(raw);
    }

    Snapshot snapshot() const {
        tripword_snapshot raw;
        detail::expect(tripword_breaker_snapshot(c_handle(), &raw));
        return Snapshot(raw);
    }

    // The value in effect for a policy key.
    Result<std::string> get(const Text& key) const {
        const auto read = [&](const char* text, char** out) {
            return tripword_breaker_get(c_handle(), text, out);
        };
        return detail::fetch<char>("key", key, read, detail::take);
    }

    // The limits that its calls draw on, if it has any.
    Result<Limits> limits() const {
        tripword_limits* raw = nullptr;
        detail::expect(tripword_breaker_limits(c_handle(), &raw));
        if (!raw) return Error(TRIPWORD_ERROR_NOT_FOUND, "the breaker has no limits");
        return Limits::adopt(raw);
    }

    // Merges the keys of `changes` into the policy, and keeps the state.
    Status update(const Policy& changes) const {
        const auto raw = changes.to_c();
        return raw ? detail::checked(tripword_breaker_update(c_handle(), raw->get())) : raw.error();
    }

    // Calls `listener(const Transition&)` after each change of state, on the thread that made it.
    // An exception from it is contained. One that holds a copy of its breaker keeps it for good.
    template <class Listener>
    void on_transition(Listener listener) const {
        detail::expect(tripword_breaker_on_transition(c_handle(), detail::notify<Listener>,
                                                      new Listener(std::move(listener)),
                                                      detail::destroy<Listener>));
    }

    // Each fails only if a fleet's store did not take it.
    Status force_open() const { return detail::checked(tripword_breaker_force_open(c_handle())); }
    Status force_closed() const {
        return detail::checked(tripword_breaker_force_closed(c_handle()));
    }
    Status reset() const { return detail::checked(tripword_breaker_reset(c_handle())); }

    // Fleet scope: writes what is unwritten and reads the store's state, within store_timeout.
    Status flush() const { return detail::checked(tripword_breaker_flush(c_handle())); }

    // Whether the two are copies of one breaker.
    friend bool operator==(const Breaker& a, const Breaker& b) { return a.handle_ == b.handle_; }
    friend bool operator!=(const Breaker& a, const Breaker& b) { return !(a == b); }

private:
    // guarded() ends its permit on every way out, so no destructor need look again.
    union Call {
        TRIPWORD_INLINE explicit Call(const Breaker& breaker) : permit(breaker.acquire()) {}
        ~Call() {}
        Permit permit;
    };

    explicit Breaker(detail::BreakerHandle handle) noexcept : handle_(std::move(handle)) {}

    detail::BreakerHandle share() const noexcept { return Breaker(*this).handle_; }

    template <auto Acquire, class Keeps, class... How>
    TRIPWORD_INLINE BasicPermit<Keeps> admit(Keeps kept, How... how) const {
        const auto ask = [&](tripword_permit* permit, tripword_rejection* why) TRIPWORD_INLINE {
            return Acquire(c_handle(), how..., permit, why);
        };
        return {std::move(kept), ask};
    }

    detail::BreakerHandle handle_;
};

// Writes what this process's fleet breakers have not written yet, as a normal exit does.
inline Status flush_all() { return detail::checked(tripword_flush_all()); }

}  // namespace tripword

#endif
