#pragma once

#include <cstddef>
#include <initializer_list>
#include <new>

namespace tutti::detail {

/// The part of std::vector that tutti uses. Every program compiles all of tutti, and std::vector instantiates some
/// 75 functions for each of the 50 element types in it: nearly half of the compile time. This takes a handful.
/// Elements must move without throwing.
template <class T>
class lean_vector {
public:
    using value_type = T;

    lean_vector() = default;

    /// The elements need not be movable.
    explicit lean_vector(std::size_t count) : lean_vector() {
        for (allocate(count); size_ < count; ++size_) new (end()) T();
    }

    lean_vector(const T* first, const T* last) : lean_vector() {
        for (allocate(static_cast<std::size_t>(last - first)); first != last; ++size_) new (end()) T(*first++);
    }

    lean_vector(std::initializer_list<T> items) : lean_vector(items.begin(), items.end()) {}
    lean_vector(const lean_vector& other) : lean_vector(other.begin(), other.end()) {}
    lean_vector(lean_vector&& other) noexcept { swap(other); }

    lean_vector& operator=(lean_vector other) noexcept {
        swap(other);
        return *this;
    }

    [[gnu::noinline]] ~lean_vector() {
        truncate(0);
        ::operator delete(data_);
    }

    static lean_vector filled(std::size_t count, const T& value) {
        lean_vector made(count);
        for (T& each : made) each = value;
        return made;
    }

    [[nodiscard]] std::size_t size() const { return size_; }
    [[nodiscard]] bool empty() const { return size_ == 0; }
    [[nodiscard]] T* data() { return data_; }
    [[nodiscard]] const T* data() const { return data_; }
    [[nodiscard]] T* begin() { return data_; }
    [[nodiscard]] const T* begin() const { return data_; }
    [[nodiscard]] T* end() { return data_ + size_; }
    [[nodiscard]] const T* end() const { return data_ + size_; }
    [[nodiscard]] T& front() { return *data_; }
    [[nodiscard]] const T& front() const { return *data_; }
    [[nodiscard]] T& back() { return data_[size_ - 1]; }
    [[nodiscard]] const T& back() const { return data_[size_ - 1]; }
    T& operator[](std::size_t index) { return data_[index]; }
    const T& operator[](std::size_t index) const { return data_[index]; }

    [[gnu::cold]] T& push_back(T item) {
        if (size_ == capacity_) reserve((2 * size_) + 1);
        new (end()) T(static_cast<T&&>(item));
        return data_[size_++];
    }

    void reserve(std::size_t count) {
        if (count <= capacity_) return;
        T* const old = data_;
        allocate(count);
        for (std::size_t i = 0; i < size_; ++i) {
            new (data_ + i) T(static_cast<T&&>(old[i]));
            old[i].~T();
        }
        ::operator delete(old);
    }

    /// Keeps the first `count` elements, and the capacity.
    void truncate(std::size_t count) {
        while (size_ > count) data_[--size_].~T();
    }

    void clear() { truncate(0); }

    /// Returns the element that followed.
    T* erase(T* gone) {
        for (T* at = gone; at + 1 != end(); ++at) *at = static_cast<T&&>(at[1]);
        truncate(size_ - 1);
        return gone;
    }

    [[nodiscard]] bool contains(const T& wanted) const {
        for (const T& each : *this) {
            if (each == wanted) return true;
        }
        return false;
    }

    bool operator==(const lean_vector& other) const {
        std::size_t same = 0;
        while (same < size_ && same < other.size_ && data_[same] == other.data_[same]) ++same;
        return same == size_ && same == other.size_;
    }

private:
    void allocate(std::size_t count) {
        static_assert(alignof(T) <= __STDCPP_DEFAULT_NEW_ALIGNMENT__);
        if (count > 0)
            data_ = static_cast<T*>(::operator new(count * sizeof(T)));  // NOLINT(bugprone-sizeof-expression)
        capacity_ = count;
    }

    void swap(lean_vector& other) noexcept {
        T* const data = data_;
        const std::size_t size = size_;
        const std::size_t capacity = capacity_;
        data_ = other.data_, size_ = other.size_, capacity_ = other.capacity_;
        other.data_ = data, other.size_ = size, other.capacity_ = capacity;
    }

    T* data_ = nullptr;
    std::size_t size_ = 0;
    std::size_t capacity_ = 0;
};

}  // namespace tutti::detail
