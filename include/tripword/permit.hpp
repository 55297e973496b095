// The right to make one call, and the duty to say how it ended. Include <tripword.hpp>.
#ifndef TRIPWORD_PERMIT_HPP
#define TRIPWORD_PERMIT_HPP

#include <exception>
#include <functional>

#include "limits.hpp"

namespace tripword {
namespace detail {

// What an OwnedPermit keeps of its breaker.
using BreakerHandle = Owned<tripword_breaker, tripword_breaker_free>;

}  // namespace detail

// An admitted call; or, if it is false from the start, a rejection. Destroying it unreported
// abandons the call, and fails it if an exception is in flight.
template <class Keeps>
class [[nodiscard]] BasicPermit : public detail::Answer {
public:
    // False, and no rejection, until a permit is moved into it.
    BasicPermit() noexcept : Answer(TRIPWORD_OK), raw_() {}

    BasicPermit(BasicPermit&& other) noexcept
        : Answer(other), raw_(other.raw_), kept_(std::move(other.kept_)) {
        other.raw_.breaker = nullptr;
    }

    BasicPermit& operator=(BasicPermit&& other) noexcept {
        if (this != &other) {
            abandon();
            Answer::operator=(other);
            raw_ = std::exchange(other.raw_, {});
            kept_ = std::move(other.kept_);
        }
        return *this;
    }

    TRIPWORD_INLINE ~BasicPermit() {
        if (detail::rarely(raw_.breaker)) end_unreported();
    }

    // Whether the call was admitted, and is not yet reported.
    explicit operator bool() const noexcept { return raw_.breaker != nullptr; }

    // Each ends the call. A second report changes nothing.
    TRIPWORD_INLINE void success() noexcept { record(Outcome::success); }
    void failure() noexcept { record(Outcome::failure); }
    void failure(std::optional<Duration> retry_after) noexcept {
        record(Outcome::failure, nullptr, retry_after);
    }
    // `label` is the kind of failure, such as "refused", and never an error's message.
    void failure(const Text& label) noexcept { record(Outcome::failure, label.c_str(), {}); }
    // The dependency said "slower".
    void throttled(std::optional<Duration> retry_after = std::nullopt) noexcept {
        record(Outcome::throttled, nullptr, retry_after);
    }
    void ignore() noexcept { record(Outcome::ignored); }
    void abandon() noexcept { record(Outcome::abandoned); }

    TRIPWORD_INLINE void record(Outcome outcome) noexcept {
        if (*this) tripword_record(raw_.breaker, &raw_, detail::raw(outcome));
    }

    void record(const Verdict& verdict) noexcept {
        if (verdict.outcome == Outcome::success) return success();
        const char* const label = verdict.label.empty() ? nullptr : verdict.label.c_str();
        record(verdict.outcome, label, verdict.retry_after);
    }

    void record(const HttpAnswer& answer) noexcept {
        if (!*this) return;
        tripword_record_http(raw_.breaker, &raw_, answer.status,
                             detail::or_none(answer.retry_after));
    }

    // For a stream: slow_call and call_timeout apply to the first item and to each gap, which runs
    // from item_awaited() to item_arrived().
    void item_arrived() noexcept {
        if (*this) tripword_item_arrived(raw_.breaker, &raw_);
    }
    void item_awaited() noexcept {
        if (*this) tripword_item_awaited(raw_.breaker, &raw_);
    }

    // Whether the call is a half-open probe.
    bool is_probe() const noexcept { return raw_.is_probe; }

    // The name of the breaker that admitted the call, until it is reported.
    std::string_view name() const noexcept {
        return *this ? detail::view(tripword_breaker_name(raw_.breaker)) : std::string_view();
    }

    // What is left of call_timeout, if one is set. Pass it to the client that makes the call.
    std::optional<Duration> time_left() const noexcept {
        std::int64_t ms = TRIPWORD_NONE;
        if (*this) tripword_time_left(raw_.breaker, &raw_, &ms);
        return detail::unless_none<Duration>(ms);
    }

    // Runs the call's own code, which may take this permit as its argument. If the call is a probe,
    // calls that `work` makes to the same breaker ride on it.
    template <class Work>
    TRIPWORD_INLINE decltype(auto) run(Work&& work) {
        const auto probe = detail::rarely(is_probe()) ? enter_probe() : nullptr;
        if constexpr (std::is_invocable_v<Work>) {
            return std::invoke(std::forward<Work>(work));
        } else {
            return std::invoke(std::forward<Work>(work), *this);
        }
    }

private:
    friend class Breaker;
    friend class Pool;
    friend class Registry;
    friend class Wait<BasicPermit>;

    template <class Ask>
    TRIPWORD_INLINE BasicPermit(Keeps kept, Ask question) : kept_(std::move(kept)) {
        ask([&](tripword_rejection* why) TRIPWORD_INLINE { return question(&raw_, why); });
    }

    // A permit from one of several breakers, by `question(&breaker, &permit, &rejection)`.
    template <class Ask>
    static Result<BasicPermit> chosen_by(Ask question) {
        Result<BasicPermit> permit{BasicPermit()};
        tripword_rejection why;
        const auto status = permit->adopt([&](auto... out) { return question(out..., &why); });
        if (status == TRIPWORD_REJECTED) permit = Error(Rejection(why));
        if (status > TRIPWORD_REJECTED) permit = detail::last_error(status);
        return permit;
    }

    // Calls `question(&breaker, &permit)`, a function of the C API that hands over both.
    template <class Ask>
    tripword_status adopt(Ask question) {
        tripword_breaker* granter = nullptr;
        const tripword_status status = question(&granter, &raw_);
        kept_.reset(granter);
        return status;
    }

    tripword_status poll(tripword_wait* wait, tripword_rejection* why) noexcept {
        return adopt([&](auto... out) { return tripword_wait_poll_permit(wait, out..., why); });
    }

    void record(Outcome outcome, const char* label, std::optional<Duration> wait) noexcept {
        if (!*this) return;
        tripword_record_labelled(raw_.breaker, &raw_, detail::raw(outcome), label,
                                 detail::or_none(wait));
    }

    // An exception's class is known only where it is caught.
    [[gnu::cold]] void end_unreported() noexcept {
        std::uncaught_exceptions() > 0 ? failure("exception") : abandon();
    }

    [[gnu::cold]] detail::Owned<tripword_probe, tripword_probe_leave> enter_probe() const noexcept {
        tripword_probe* probe = nullptr;
        tripword_probe_enter(raw_.breaker, &raw_, &probe);
        return detail::Owned<tripword_probe, tripword_probe_leave>(probe);
    }

    tripword_permit raw_;
    Keeps kept_;
};

// It must not outlive the last copy of its Breaker.
using Permit = BasicPermit<detail::Borrowed>;

// A permit that keeps its breaker alive.
using OwnedPermit = BasicPermit<detail::BreakerHandle>;

}  // namespace tripword

#endif
