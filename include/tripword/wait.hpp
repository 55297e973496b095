// Waiting without blocking, for event loops. Include <tripword.hpp>.
#ifndef TRIPWORD_WAIT_HPP
#define TRIPWORD_WAIT_HPP

#include <functional>

#include "result.hpp"

namespace tripword {

// What acquire_async(wake) gives: one caller's wait for an OwnedPermit or a Slot. Poll it at once,
// which is when it joins the queue, and again after each `wake()`. It times itself out.
//
// `wake()` only tells your loop to poll, as asio::post or uv_async_send does. It may be called from
// any thread or several at once, from inside poll(), and for nothing. So it must not use the wait,
// or take a lock that is held around that.
//
// Destroying the wait cancels it. After that `wake` is not running, and has been destroyed.
template <class Granted>
class [[nodiscard]] Wait {
public:
    Wait() noexcept = default;

    // Whether its answer is still to come.
    bool is_pending() const noexcept { return handle_ && !answered_; }

    // The answer, once. Before and after that it gives nothing.
    [[nodiscard]] std::optional<Result<Granted, Rejection>> poll() {
        if (!is_pending()) return std::nullopt;
        Granted granted;
        tripword_rejection why;
        const tripword_status status = granted.poll(handle_.get(), &why);
        if (status == TRIPWORD_PENDING) return std::nullopt;
        answered_ = true;
        if (status == TRIPWORD_REJECTED) return Rejection(why);
        detail::expect(status);
        return granted;
    }

private:
    friend class Breaker;
    friend class Limits;
    friend class Pool;

    template <class Wake, class Start, class... Asked>
    Wait(Wake wake, Start start, Asked... asked) {
        const auto ring = [](void* kept) noexcept {
            detail::contain(std::ref(*static_cast<Wake*>(kept)));
        };
        tripword_wait* wait = nullptr;
        detail::expect(
            start(asked..., ring, new Wake(std::move(wake)), detail::destroy<Wake>, &wait));
        handle_.reset(wait);
    }

    detail::Owned<tripword_wait, tripword_wait_free> handle_;
    bool answered_ = false;
};

}  // namespace tripword

#endif
