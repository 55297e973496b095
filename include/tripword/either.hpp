// What a Result holds. Include <tripword.hpp>.
#ifndef TRIPWORD_EITHER_HPP
#define TRIPWORD_EITHER_HPP

#include <memory>
#include <new>
#include <type_traits>
#include <utility>

#include "name.hpp"

namespace tripword::detail {

// Not a std::variant, whose insides a compiler leaves out of line.
template <class Value, class E>
struct Either {
    enum class Holds : char { a_value, an_error, neither };
    static constexpr bool MOVES_SAFELY =
        std::is_nothrow_move_constructible_v<Value> && std::is_nothrow_move_constructible_v<E>;

    TRIPWORD_INLINE explicit Either(Value&& given)
        : value(std::move(given)), holds(Holds::a_value) {}
    template <class Source>
    TRIPWORD_INLINE Either(std::in_place_t, Source&& why)
        : error(std::forward<Source>(why)), holds(Holds::an_error) {}

    Either(const Either& other) { take(other); }
    Either(Either&& other) noexcept(MOVES_SAFELY) { take(std::move(other)); }
    Either& operator=(Either other) noexcept(MOVES_SAFELY) {
        return clear(), take(std::move(other)), *this;
    }
    TRIPWORD_INLINE ~Either() { clear(); }

    template <class Other>
    void take(Other&& other) {
        if (other.holds == Holds::a_value) {
            ::new (std::addressof(value)) Value(std::forward<Other>(other).value);
        } else if (other.holds == Holds::an_error) {
            ::new (std::addressof(error)) E(std::forward<Other>(other).error);
        }
        holds = other.holds;
    }

    TRIPWORD_INLINE void clear() noexcept {
        if (holds == Holds::a_value) {
            value.~Value();
        } else if (holds == Holds::an_error) {
            error.~E();
        }
        holds = Holds::neither;
    }

    union {
        Value value;
        E error;
    };
    // Neither only if taking one threw.
    Holds holds = Holds::neither;
};

// A base that keeps a class from being copied, unless `Copies`.
template <bool Copies>
struct CopiesIf {};

template <>
struct CopiesIf<false> {
    CopiesIf() = default;
    CopiesIf(CopiesIf&&) = default;
    CopiesIf& operator=(CopiesIf&&) = default;
};

}  // namespace tripword::detail

#endif
