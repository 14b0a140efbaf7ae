#pragma once

#include <concepts>
#include <exception>
#include <optional>
#include <string_view>

#include "tutti/core/error.hpp"

namespace tutti::pytorch {

/// Turns tutti's error into the one that Python sees as DistBackendError, and leaves any other as it is.
std::exception_ptr for_pytorch(const std::exception_ptr& failure);

template <std::invocable Step>
decltype(auto) for_pytorch(Step step) {
    try {
        return step();
    } catch (const error&) {
        std::rethrow_exception(for_pytorch(std::current_exception()));
    }
}

/// The error that such a message came from. Only the message reaches Python on every way, as through autograd.
std::optional<error> error_behind(std::string_view message);

std::string_view name_of(error_kind kind);

/// `purpose` ends the sentence "This was in".
inline error explained(const error& failure, std::string_view purpose) {
    return {failure.kind(), detail::concat(detail::cause_of(failure), "\nThis was in ", purpose), failure.ranks()};
}

}  // namespace tutti::pytorch
