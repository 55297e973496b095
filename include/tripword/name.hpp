// The name in a rejection. Include <tripword.hpp>.
#ifndef TRIPWORD_NAME_HPP
#define TRIPWORD_NAME_HPP

#include <cstring>
#include <string>
#include <string_view>

// For what a guarded call goes through. Left to itself, a compiler keeps some of it out of line,
// and then builds much that the caller never reads.
#define TRIPWORD_INLINE __attribute__((always_inline))

namespace tripword {
namespace detail {

// Marks what keeps nothing of its breaker, and so must not outlive it.
struct Borrowed {};

}  // namespace detail

// Reads as a string_view, but every copy owns its text. So a fallback, which seldom keeps the name,
// can be shown the breaker's own.
class Name : public std::string_view {
public:
    TRIPWORD_INLINE explicit Name(std::string_view text) { own(text); }
    Name(std::string_view text, detail::Borrowed) noexcept
        : std::string_view(text), long_(nullptr) {}

    Name(const Name& other) : Name(std::string_view(other)) {}
    Name& operator=(const Name& other) {
        if (this == &other) return *this;
        const char* const old = long_;
        own(other);
        return delete[] old, *this;
    }
    TRIPWORD_INLINE ~Name() { delete[] long_; }

    operator std::string() const { return {data(), size()}; }

private:
    // A short name costs a few moves, and no call.
    TRIPWORD_INLINE void own(std::string_view text) {
        const std::size_t bytes = text.size();
        char* heap = nullptr;
        if (bytes >= 16 && bytes <= 32) {
            copy_ends<16>(text);
        } else if (bytes > sizeof short_) {
            std::memcpy(heap = new char[bytes], text.data(), bytes);
        } else if (bytes > 32) {
            copy_ends<32>(text);
        } else if (bytes >= 8) {
            copy_ends<8>(text);
        } else if (bytes >= 4) {
            copy_ends<4>(text);
        } else if (bytes > 0) {
            copy_ends<1>(text);
            short_[bytes / 2] = text[bytes / 2];
        }
        long_ = heap;
        std::string_view::operator=({heap ? heap : short_, bytes});
    }

    template <std::size_t Bytes>
    TRIPWORD_INLINE void copy_ends(std::string_view text) noexcept {
        const std::size_t last = text.size() - Bytes;
        std::memcpy(short_, text.data(), Bytes);
        std::memcpy(short_ + last, text.data() + last, Bytes);
    }

    // Room for a host's name, which std::string would allocate.
    char short_[64];
    char* long_;
};

}  // namespace tripword

#endif
