// Errors, with exceptions or without. Include <tripword.hpp>.
#ifndef TRIPWORD_RESULT_HPP
#define TRIPWORD_RESULT_HPP

#include <cstdio>
#include <cstdlib>
#include <stdexcept>
#include <type_traits>
#include <utility>
#include <variant>

#include "either.hpp"
#include "types.hpp"

namespace tripword {

// What went wrong: one of tripword.h's status codes, and its message.
class Error : public std::runtime_error {
public:
    Error(tripword_status code, const std::string& message)
        : std::runtime_error(message), status_(code) {}

    explicit Error(const Rejection& why) : Error(TRIPWORD_REJECTED, why.message()) {
        rejection_ = std::make_shared<Rejection>(why);
    }

    tripword_status status() const noexcept { return status_; }

    // Null unless the status is TRIPWORD_REJECTED.
    const Rejection* rejection() const noexcept { return rejection_.get(); }

private:
    tripword_status status_;
    std::shared_ptr<const Rejection> rejection_;
};

// What value() throws for a call that was rejected. A breaker around it counts nothing.
class Rejected : public Error {
public:
    explicit Rejected(const Rejection& why) : Error(why) {}
};

namespace detail {

[[noreturn]] inline void raise(const Error& error) {
#ifdef __cpp_exceptions
    if (error.rejection()) throw Rejected(*error.rejection());
    throw error;
#else
    std::fprintf(stderr, "tripword: %s\n", error.what());
    std::abort();
#endif
}

inline Error last_error(tripword_status status) { return {status, tripword_last_error()}; }

[[noreturn, gnu::cold]] inline void raise_last(tripword_status status) {
    raise(last_error(status));
}

[[noreturn, gnu::cold]] inline void raise_misuse(const char* what) {
    raise({TRIPWORD_ERROR_ARGUMENT, what});
}

// For calls that only misuse can fail, such as one on an object that was moved from.
inline void expect(tripword_status status) {
    if (status != TRIPWORD_OK) raise_last(status);
}

}  // namespace detail

// A value, or why there is none.
template <class T, class E = Error>
class [[nodiscard]] Result
    : detail::CopiesIf<std::is_void_v<T> || std::is_copy_constructible_v<T>> {
    using Value = std::conditional_t<std::is_void_v<T>, std::monostate, T>;
    using Held = detail::Either<Value, E>;

public:
    TRIPWORD_INLINE Result(Value given) : held_(std::move(given)) {}
    Result(E why) : held_(std::in_place, std::move(why)) {}
    // Makes the error where it will stay.
    template <class Source>
    TRIPWORD_INLINE Result(std::in_place_t, const Source& why) : held_(std::in_place, why) {}

    Result(const Result&) = default;
    Result(Result&&) = default;
    Result& operator=(const Result&) = default;
    Result& operator=(Result&&) = default;
    TRIPWORD_INLINE ~Result() = default;

    bool has_value() const noexcept { return held_.holds == Held::Holds::a_value; }
    explicit operator bool() const noexcept { return has_value(); }

    // The value. With none, it throws the error, or aborts under -fno-exceptions.
    Value& value() & { return check(), held_.value; }
    const Value& value() const& { return check(), held_.value; }
    Value value() && { return std::move(value()); }

    Value& operator*() & { return value(); }
    const Value& operator*() const& { return value(); }
    Value operator*() && { return std::move(value()); }
    Value* operator->() & { return std::addressof(value()); }
    const Value* operator->() const& { return std::addressof(value()); }
    // Through it, a permit could borrow from a temporary. Use value().
    void operator->() const&& = delete;

    // Only if there is no value.
    TRIPWORD_INLINE const E& error() const {
        if (held_.holds != Held::Holds::an_error) detail::raise_misuse("the result is no error");
        return held_.error;
    }

private:
    void check() const {
        if (!has_value()) raise();
    }

    [[noreturn, gnu::cold]] void raise() const { detail::raise(Error(error())); }

    Held held_;
};

using Status = Result<void>;

// A string argument, which is not kept.
class Text {
public:
    Text(const char* text) noexcept : borrowed_(text) {}
    Text(const std::string& text) noexcept : borrowed_(text.c_str()), whole_(has_no_nul(text)) {}
    Text(std::string_view text) : copy_(text), whole_(has_no_nul(text)) {}

    const char* c_str() const noexcept { return copy_ ? copy_->c_str() : borrowed_; }

    // Whether C sees all of it.
    bool is_whole() const noexcept { return whole_; }

private:
    static bool has_no_nul(std::string_view text) noexcept { return text.find('\0') == text.npos; }

    const char* borrowed_ = nullptr;
    std::optional<std::string> copy_;
    bool whole_ = true;
};

namespace detail {

inline Error holds_nul(const std::string& what) {
    return {TRIPWORD_ERROR_ARGUMENT, what + " holds a NUL character"};
}

inline Status checked(tripword_status status) {
    if (status != TRIPWORD_OK) return last_error(status);
    return std::monostate();
}

// Calls `get(text, &out)`, a function of the C API, and gives `wrap(out)`.
template <class Out, class Get, class Wrap>
auto fetch(const char* what, const Text& text, Get get, Wrap wrap)
    -> Result<std::invoke_result_t<Wrap, Out*>> {
    if (!text.is_whole()) return holds_nul(what);
    Out* out = nullptr;
    if (const tripword_status status = get(text.c_str(), &out)) return last_error(status);
    return wrap(out);
}

// Runs a callback that C has called, and that no exception may leave.
template <class Callback>
void contain(Callback callback) noexcept {
#ifdef __cpp_exceptions
    try {
        callback();
    } catch (const std::exception& error) {
        std::fprintf(stderr, "tripword: a callback threw: %s\n", error.what());
    } catch (...) {
        std::fputs("tripword: a callback threw\n", stderr);
    }
#else
    callback();
#endif
}

template <class T>
void destroy(void* user_data) noexcept {
    delete static_cast<T*>(user_data);
}

template <class Listener>
void notify(void* listener, const tripword_transition* raw) noexcept {
    contain([&] { (*static_cast<Listener*>(listener))(Transition(*raw)); });
}

}  // namespace detail
}  // namespace tripword

#endif
